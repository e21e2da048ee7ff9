// A random collective call, as one rank makes it.
#pragma once

#include <optional>

#include "tests/differential/communicators.hpp"
#include "tests/differential/reductions.hpp"
#include "tests/differential/side.hpp"
#include "tools/forms.hpp"

namespace gpucoll::test {

struct RandomCall;

/// A side, and the buffer argument that goes with it.
struct Operands {
  const Side& side;
  void* buffer;
};

struct Collective {
  /// Who sends what to whom.
  enum class Flow { reduction, reduce_scatter, bcast, gather, scatter, allgather, alltoall };

  const char* name;
  Flow flow;
  Listing listing;
  int (*invoke)(const RandomCall& call, Operands send, Operands recv, Form form,
                MPI_Request* request);

  [[nodiscard]] bool is(std::string_view other) const { return name == other; }
  [[nodiscard]] bool is_neighborhood() const { return std::string_view(name).starts_with("neigh"); }
};

struct RandomCall {
  /// `shared` gives the same numbers on all ranks, and `own` differs. A block has up to
  /// `max_bytes`. `stock_may_run_it` avoids the cases that Open MPI's own collectives get wrong.
  RandomCall(Draw& shared, Draw& own, int max_bytes, bool stock_may_run_it);

  /// Whether gpucoll may stage the call because it does not yet know that all ranks will see it.
  [[nodiscard]] bool may_be_staged_unasked() const;

  Collective collective;
  Form form;
  /// The call is large, uses cudaMalloc memory and is repeated, so it can become zero-copy.
  bool invites_zero_copy;
  Communicator comm;
  std::optional<Reduction> reduction;
  int root = 0;
  bool is_root = false;

  Types types;
  Side send;
  Side recv;
  bool send_in_place = false;
  bool recv_in_place = false;
  /// For a reduction, the number of elements of the receive buffer that hold the result.
  int result_count = 0;
  /// Whether a byte is sure to leave or reach this rank.
  bool moves_data = false;

  [[nodiscard]] std::string describe() const;
  /// The call's name in the statistics.
  [[nodiscard]] std::string name() const;

 private:
  int draw_count(Draw& shared, int limit) const;
  void draw_root(Draw& shared);
  void draw_reduction_sides(Draw& shared, int max_bytes);
  void draw_moved_sides(Draw& shared, Draw& own, MPI_Datatype base, int max_bytes);
};

}  // namespace gpucoll::test
