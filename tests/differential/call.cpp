#include "tests/differential/call.hpp"

#include <array>
#include <numeric>

#include "util/error.hpp"

namespace gpucoll::test {
namespace {

using Flow = Collective::Flow;
using enum Listing;

#define CALL(Name, name, flow, listing, ...)                                         \
  Collective {                                                                       \
#name, Flow::flow, listing,                                                        \
             [](const RandomCall& c, [[maybe_unused]] Operands s, Operands r, Form form, MPI_Request* request) { \
               return GPUCOLL_MPI(form, request, Name, name, __VA_ARGS__, *c.comm.handle);      \
             } \
  }
#define EVEN(o) o.buffer, o.side.counts[0], o.side.types[0]
#define COUNTED(o) o.buffer, o.side.counts.data(), o.side.displacements.data(), o.side.types[0]
#define TYPED(o, offsets) o.buffer, o.side.counts.data(), o.side.offsets.data(), o.side.types.data()
#define REDUCED(counts) s.buffer, r.buffer, counts, c.reduction->type, c.reduction->op

// clang-format off
constexpr std::array kCollectives = {
  CALL(Allreduce, allreduce, reduction, even, REDUCED(s.side.counts[0])),
  CALL(Reduce, reduce, reduction, even, REDUCED(s.side.counts[0]), c.root),
  CALL(Scan, scan, reduction, even, REDUCED(s.side.counts[0])),
  CALL(Exscan, exscan, reduction, even, REDUCED(s.side.counts[0])),
  CALL(Reduce_scatter_block, reduce_scatter_block, reduce_scatter, even, REDUCED(s.side.counts[0])),
  CALL(Reduce_scatter, reduce_scatter, reduce_scatter, counted, REDUCED(s.side.counts.data())),
  CALL(Bcast, bcast, bcast, even, EVEN(r), c.root),
  CALL(Gather, gather, gather, even, EVEN(s), EVEN(r), c.root),
  CALL(Gatherv, gatherv, gather, counted, EVEN(s), COUNTED(r), c.root),
  CALL(Scatter, scatter, scatter, even, EVEN(s), EVEN(r), c.root),
  CALL(Scatterv, scatterv, scatter, counted, COUNTED(s), EVEN(r), c.root),
  CALL(Allgather, allgather, allgather, even, EVEN(s), EVEN(r)),
  CALL(Allgatherv, allgatherv, allgather, counted, EVEN(s), COUNTED(r)),
  CALL(Alltoall, alltoall, alltoall, even, EVEN(s), EVEN(r)),
  CALL(Alltoallv, alltoallv, alltoall, counted, COUNTED(s), COUNTED(r)),
  CALL(Alltoallw, alltoallw, alltoall, typed, TYPED(s, displacements), TYPED(r, displacements)),
  CALL(Neighbor_allgather, neighbor_allgather, allgather, even, EVEN(s), EVEN(r)),
  CALL(Neighbor_allgatherv, neighbor_allgatherv, allgather, counted, EVEN(s), COUNTED(r)),
  CALL(Neighbor_alltoall, neighbor_alltoall, alltoall, even, EVEN(s), EVEN(r)),
  CALL(Neighbor_alltoallv, neighbor_alltoallv, alltoall, counted, COUNTED(s), COUNTED(r)),
  CALL(Neighbor_alltoallw, neighbor_alltoallw, alltoall, typed,
       TYPED(s, wide_displacements), TYPED(r, wide_displacements)),
  Collective{"reduce_local", Flow::reduction, even,
             [](const RandomCall& c, Operands s, Operands r, Form, MPI_Request*) {
               return MPI_Reduce_local(REDUCED(s.side.counts[0]));
             }},
};
// clang-format on

}  // namespace

RandomCall::RandomCall(Draw& shared, Draw& own, int max_bytes, bool stock_may_run_it)
    : collective(shared.among(kCollectives)),
      form(shared.among({Form::blocking, Form::blocking, Form::nonblocking, Form::persistent})),
      invites_zero_copy(shared.percent(15)) {
  const bool local = collective.is("reduce_local");
  if (local) form = Form::blocking;
  const bool one_group = local || collective.is("scan") || collective.is("exscan");
  if (collective.is_neighborhood()) {
    comm = draw_topology(shared);
  } else {
    comm = !one_group && shared.percent(4) ? draw_intercommunicator(shared)
                                           : draw_intracommunicator(shared);
  }
  if (!comm.handle) return;

  draw_root(shared);
  const Flow flow = collective.flow;
  if (shared.percent(30) && !comm.inter && !local && !collective.is_neighborhood()) {
    const bool rooted = flow == Flow::gather || collective.is("reduce");
    recv_in_place = flow == Flow::scatter && is_root;
    send_in_place = flow != Flow::scatter && flow != Flow::bcast && (is_root || !rooted);
  }
  if (flow == Flow::reduction || flow == Flow::reduce_scatter) {
    draw_reduction_sides(shared, max_bytes);
  } else {
    // Open MPI 5.0 may garble an element that is wider than a byte at the end of a fragment.
    MPI_Datatype base =
        stock_may_run_it ? MPI_BYTE : shared.among({MPI_BYTE, MPI_SHORT, MPI_INT, MPI_DOUBLE});
    draw_moved_sides(shared, own, base, max_bytes);
  }
}

int RandomCall::draw_count(Draw& shared, int limit) const {
  return invites_zero_copy ? shared.between(limit / 2, limit) : shared.scaled(limit);
}

/// In an intercommunicator the root is in the first group.
void RandomCall::draw_root(Draw& shared) {
  const int candidates = comm.first_group ? comm.size : static_cast<int>(comm.sources.size());
  root = shared.between(0, candidates - 1);
  is_root = comm.first_group && comm.rank == root;
  if (comm.inter && comm.first_group) root = is_root ? MPI_ROOT : MPI_PROC_NULL;
}

void RandomCall::draw_reduction_sides(Draw& shared, int max_bytes) {
  reduction = draw_reduction(shared);
  const int limit =
      draw_count(shared, max_bytes / static_cast<int>(Bounds(reduction->type).extent));
  std::vector<int> counts(collective.flow == Flow::reduce_scatter ? comm.size : 1, limit);
  if (collective.flow == Flow::reduce_scatter && comm.inter) {
    // Both groups' counts must have the same sum.
    counts.assign(comm.size, limit / 4 * static_cast<int>(comm.sources.size()));
  } else if (collective.listing == counted) {
    for (int& count : counts) count = shared.percent(20) ? 0 : shared.between(0, limit);
  }
  result_count = counts[collective.flow == Flow::reduce_scatter ? comm.rank : 0];
  send = Side::packed(counts, reduction->type);
  recv = send_in_place ? send : Side::packed(std::array{result_count}, reduction->type);
  moves_data = std::reduce(counts.begin(), counts.end()) > 0 &&
               !(collective.is("reduce") && root == MPI_PROC_NULL);
  if (collective.is("reduce") ? !is_root : collective.is("exscan") && comm.rank == 0) {
    result_count = 0;
  }
}

void RandomCall::draw_moved_sides(Draw& shared, Draw& own, MPI_Datatype base, int max_bytes) {
  // coll/inter assumes that all ranks of a group use the same datatype.
  const int granule = comm.inter ? 1 : shared.among({1, 1, 12, 240, 1260});
  const int limit = draw_count(shared, max_bytes / static_cast<int>(Bounds(base).extent) / granule);
  const uint64_t seed = shared.bits();
  // A pair's length is the same on both ranks and in both directions, as in-place exchanges need.
  const auto length = [&](uint64_t one, uint64_t other) {
    if (collective.listing == even) return limit * granule;
    Draw pair({seed, std::min(one, other), std::max(one, other)});
    return pair.percent(25) ? 0 : pair.between(0, limit) * granule;
  };
  const auto lengths = [&](const std::vector<int>& peers, bool with_self) {
    std::vector<int> result;
    for (const int peer : peers) result.push_back(length(peer, with_self ? comm.rank : peer));
    return result;
  };
  const bool passes_zeros = comm.sources.empty() && comm.destinations.empty() && own.percent(70);
  const auto lay_out = [&](Listing listing, const std::vector<int>& blocks) {
    // Open MPI's bindings return at once on a count of zero. That is safe only for a rank that has
    // no neighbour in either direction.
    const bool none = blocks.empty() && listing == even && !passes_zeros;
    return Side::draw(own, types, listing, none ? std::vector{limit * granule} : blocks, base,
                      granule);
  };

  const Flow flow = collective.flow;
  const bool pairwise = flow == Flow::alltoall;
  const bool many_out = pairwise || flow == Flow::scatter;
  const bool many_in = flow != Flow::scatter && flow != Flow::bcast;
  const std::vector own_block = {passes_zeros ? 0 : length(comm.rank, comm.rank)};
  const std::vector sent = many_out ? lengths(comm.destinations, pairwise) : own_block;
  const std::vector received = many_in ? lengths(comm.sources, pairwise) : own_block;
  send = lay_out(many_out ? collective.listing : even, sent);
  recv = lay_out(many_in ? collective.listing : even, received);

  if (flow == Flow::gather || flow == Flow::scatter || flow == Flow::bcast) {
    moves_data = own_block[0] > 0 && root >= 0 && !is_root;
    return;
  }
  for (size_t i = 0; i < received.size(); ++i) {
    moves_data = moves_data || (received[i] > 0 && comm.sources[i] >= 0);
  }
}

bool RandomCall::may_be_staged_unasked() const {
  int topology = MPI_UNDEFINED;
  MPI_Topo_test(*comm.handle, &topology);
  return collective.is_neighborhood() && collective.listing == even && form == Form::blocking &&
         topology != MPI_CART;
}

std::string RandomCall::name() const {
  return fmt::format("{}{}{}", form == Form::nonblocking ? "i" : "", collective.name,
                     form == Form::persistent ? "_init" : "");
}

std::string RandomCall::describe() const {
  return fmt::format("{} on {}, rank {}, root {}, counts {} and {}{}{}", name(), comm.name,
                     comm.rank, root, send.counts[0], recv.counts[0],
                     reduction ? ", " + reduction->name : "",
                     send_in_place || recv_in_place ? ", in place" : "");
}

}  // namespace gpucoll::test
