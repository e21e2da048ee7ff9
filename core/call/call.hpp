// `Call` gives one view of the arguments of any collective, in any form. Its constructor allocates
// nothing, because every call on host memory passes through it too.
#pragma once

#include <optional>
#include <string>

#include "core/algorithms/plan.hpp"
#include "core/call/op_registry.hpp"
#include "core/call/piece.hpp"

namespace gpucoll {

/// The properties of a communicator that are needed to interpret a call's arguments.
struct Shape {
  gpucoll_comm comm{};
  std::vector<int> sources;  ///< neighbours; negative for MPI_PROC_NULL
  std::vector<int> destinations;
  bool cartesian = false;
};

/// The arguments that must match on all ranks. Ranks compare signatures to detect misuse.
struct Signature {
  uint64_t bytes;  ///< zero for collectives in which ranks may pass different sizes
  int root;
  gpucoll_collective collective : 8;
  Reducer reducer;
  Scaling scaling = Scaling::none;
  bool overruns = false;  ///< a buffer runs past the end of its allocation
  uint32_t settings = 0;  ///< see `CommConfig::Snapshot::fingerprint`

  friend bool operator==(const Signature&, const Signature&) = default;
  [[nodiscard]] std::string describe() const;
};

/// Such as "allreduce", "iallreduce", "allreduce_init" or "stream_allreduce".
std::string name_of(gpucoll_collective collective, gpucoll_form form);

inline bool is_neighborhood(gpucoll_collective collective) {
  return collective >= coll_neighbor_allgather && collective <= coll_neighbor_alltoallw;
}

class Call {
 public:
  /// The send or the receive buffer. It has no pieces where MPI says that it is not significant.
  struct Side {
    gpucoll_side given{};
    int pieces = 0;
    Allocation home{};       ///< the side's first allocation on a device, if any
    bool scattered = false;  ///< the pieces may lie in different allocations
    bool mixed = false;      ///< a single piece lies in several kinds of memory
  };

  /// The arguments must outlive the object. Without a backend, all buffers count as host memory.
  Call(const gpucoll_services& services, const OpRegistry& op_registry, const Backend* backend,
       const Shape& shape, const gpucoll_args& args);

  [[nodiscard]] const gpucoll_args& args() const { return args_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] Pattern pattern() const { return pattern_; }
  [[nodiscard]] const Side& send() const { return send_; }
  [[nodiscard]] const Side& recv() const { return recv_; }
  /// The input lies in the receive buffer.
  [[nodiscard]] bool in_place() const { return in_place_; }

  /// Whether no rank has data to move. Open MPI may then skip the component on some ranks.
  [[nodiscard]] bool is_empty() const;
  /// This rank has no byte to move, though others may.
  [[nodiscard]] bool idle() const;
  /// The context of the device buffers, or zero if there are none.
  [[nodiscard]] uintptr_t context() const { return context_; }
  /// The first device allocation among the buffers. It belongs to `context()`.
  [[nodiscard]] const Allocation& home() const {
    return send_.home.on_device() ? send_.home : recv_.home;
  }
  [[nodiscard]] bool spans_contexts() const { return spans_contexts_; }
  [[nodiscard]] bool mixes_memories() const { return send_.mixed || recv_.mixed; }
  /// Whether a buffer argument is a device pointer, even if no data moves through it.
  [[nodiscard]] bool points_to_device() const;

  /// Whether the call has device buffers or a scaling operation, which no stock component handles.
  [[nodiscard]] bool needs_staging() const {
    return context_ != 0 || (args_.op != nullptr && op_registry_.scales(args_.op));
  }

  [[nodiscard]] const Reduction& reduction() const;
  /// Whether a kernel can do the reduction, if there is one.
  [[nodiscard]] bool has_kernel() const;
  /// Whether a piece runs past its allocation. Only contiguous cudaMalloc memory can be checked.
  [[nodiscard]] bool overruns() const;
  [[nodiscard]] Signature signature() const;
  /// The size that all ranks must pass, or zero for a collective that has no such size.
  [[nodiscard]] uint64_t common_bytes() const;
  /// The larger of the bytes that this rank sends and the bytes that it receives.
  [[nodiscard]] uint64_t bytes() const;

  /// The pieces to send and to receive, in the order and with the peers that `Pattern` describes.
  [[nodiscard]] std::vector<Piece> inputs() const;
  [[nodiscard]] std::vector<Piece> outputs() const;
  /// The addresses that a stock component may touch on this side.
  [[nodiscard]] Range range(const Side& side) const;

 private:
  static constexpr int kNobody = -1;

  void read_arguments();
  void read_rooted();
  void take_input_from_recv();
  void locate(Side& side);
  void record_home(Side& side, const Allocation& home);
  [[nodiscard]] bool is_significant(const Side& side) const;
  [[nodiscard]] Allocation home_of(const Piece& piece) const;

  /// Calls `visit(index, piece)` until it returns true, and returns whether it did.
  template <class Visit>
  bool any_piece(const Side& side, Visit visit) const;
  [[nodiscard]] uint64_t total_bytes(const Side& side) const;
  [[nodiscard]] int receiver_of(int piece) const;
  [[nodiscard]] int sender_of(int piece) const;
  [[nodiscard]] bool sends_one_piece_to_all() const;
  [[nodiscard]] std::vector<Piece> collect(const Side& side) const;

  const gpucoll_services& services_;
  const OpRegistry& op_registry_;
  const Backend* backend_;
  const Shape& shape_;
  const gpucoll_args& args_;
  Pattern pattern_ = Pattern::exchange;
  Side send_;
  Side recv_;
  bool in_place_;
  bool has_bytes_ = false;
  bool spans_contexts_ = false;
  uintptr_t context_ = 0;
  // These are computed on first use, because most calls on host memory never need them.
  mutable std::optional<Reduction> reduction_;
  mutable std::optional<uint64_t> bytes_;
};

}  // namespace gpucoll
