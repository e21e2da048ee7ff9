#include "tools/perf/collectives.hpp"

#include <array>

namespace gpucoll::perf {
namespace {

double once(double /*ranks*/) { return 1; }
double others(double ranks) { return (ranks - 1) / ranks; }
double others_twice(double ranks) { return 2 * others(ranks); }

Origin from(int rank, int block) { return {rank, rank + 1, block}; }
int neighbor(int rank, int ranks, int index) { return (rank + ranks + 2 * index - 1) % ranks; }

Origin everyone(const Arguments& a, int /*block*/) { return {0, a.ranks, 0}; }
Origin everyone_at_root(const Arguments& a, int /*block*/) {
  return {0, a.rank == a.root ? a.ranks : 0, 0};
}
Origin everyones_share(const Arguments& a, int /*block*/) { return {0, a.ranks, a.rank}; }
Origin up_to_self(const Arguments& a, int /*block*/) { return {0, a.rank + 1, 0}; }
Origin before_self(const Arguments& a, int /*block*/) { return {0, a.rank, 0}; }
Origin self(const Arguments& a, int /*block*/) { return from(a.rank, 0); }
Origin root(const Arguments& a, int /*block*/) {
  return a.rank == a.root ? Origin{} : from(a.root, 0);
}
Origin roots_share(const Arguments& a, int /*block*/) { return from(a.root, a.rank); }
Origin peer(const Arguments& /*a*/, int block) { return from(block, 0); }
Origin peer_at_root(const Arguments& a, int block) {
  return a.rank == a.root ? from(block, 0) : Origin{};
}
Origin peers_share(const Arguments& a, int block) { return from(block, a.rank); }
Origin neighbors(const Arguments& a, int block) {
  return from(neighbor(a.rank, a.ranks, block), 0);
}
Origin neighbors_share(const Arguments& a, int block) {
  return from(neighbor(a.rank, a.ranks, block), block);
}

Origin predecessor(const Arguments& a, int /*block*/) { return from(a.previous(), 0); }

#define CALL(Name, name, ...)                                           \
  [](const Arguments& a, Form form, MPI_Request* request) {             \
    return GPUCOLL_MPI(form, request, Name, name, __VA_ARGS__, a.comm); \
  }
#define REDUCED a.input, a.output, a.count, a.type, a.op
#define EVEN(buffer) a.buffer, a.count, a.type
#define LISTED(buffer) a.buffer, a.counts.data(), a.displacements.data(), a.type
#define TYPED(buffer, displacements) \
  a.buffer, a.counts.data(), a.displacements.data(), a.types.data()
#define BLOCKS a.input, 1, a.input_block, a.output, 1, a.output_block

using enum Blocks;

// clang-format off
constexpr auto kCollectives = std::to_array<Collective>({
  {"allreduce", one, one, others_twice, everyone, CALL(Allreduce, allreduce, REDUCED)},
  {"reduce", one, one, once, everyone_at_root, CALL(Reduce, reduce, REDUCED, a.root)},
  {"scan", one, one, once, up_to_self, CALL(Scan, scan, REDUCED)},
  {"exscan", one, one, once, before_self, CALL(Exscan, exscan, REDUCED)},
  {"bcast", one, one, once, root, CALL(Bcast, bcast, a.bcast_buffer(), a.count, a.type, a.root)},
  {"reduce_scatter_block", per_rank, one, others, everyones_share,
   CALL(Reduce_scatter_block, reduce_scatter_block, REDUCED)},
  {"reduce_scatter", per_rank, one, others, everyones_share,
   CALL(Reduce_scatter, reduce_scatter, a.input, a.output, a.counts.data(), a.type, a.op)},
  {"allgather", one, per_rank, others, peer, CALL(Allgather, allgather, EVEN(input), EVEN(output))},
  {"allgatherv", one, per_rank, others, peer,
   CALL(Allgatherv, allgatherv, EVEN(input), LISTED(output))},
  {"gather", one, per_rank, others, peer_at_root,
   CALL(Gather, gather, EVEN(input), EVEN(output), a.root)},
  {"gatherv", one, per_rank, others, peer_at_root,
   CALL(Gatherv, gatherv, EVEN(input), LISTED(output), a.root)},
  {"scatter", per_rank, one, others, roots_share,
   CALL(Scatter, scatter, EVEN(input), EVEN(output), a.root)},
  {"scatterv", per_rank, one, others, roots_share,
   CALL(Scatterv, scatterv, LISTED(input), EVEN(output), a.root)},
  {"alltoall", per_rank, per_rank, others, peers_share,
   CALL(Alltoall, alltoall, EVEN(input), EVEN(output))},
  {"alltoallv", per_rank, per_rank, others, peers_share,
   CALL(Alltoallv, alltoallv, LISTED(input), LISTED(output))},
  {"alltoallw", per_rank, per_rank, others, peers_share,
   CALL(Alltoallw, alltoallw, TYPED(input, byte_displacements), TYPED(output, byte_displacements))},
  {"alltoall_tiles", per_rank, per_rank, others, peers_share, CALL(Alltoall, alltoall, BLOCKS),
   Layout::tiles},
  {"alltoall_transpose", per_rank, per_rank, others, peers_share, CALL(Alltoall, alltoall, BLOCKS),
   Layout::tiles, Layout::transposed_tiles},
  {"neighbor_allgather", one, per_neighbor, once, neighbors,
   CALL(Neighbor_allgather, neighbor_allgather, EVEN(input), EVEN(output))},
  {"neighbor_allgatherv", one, per_neighbor, once, neighbors,
   CALL(Neighbor_allgatherv, neighbor_allgatherv, EVEN(input), LISTED(output))},
  {"neighbor_alltoall", per_neighbor, per_neighbor, once, neighbors_share,
   CALL(Neighbor_alltoall, neighbor_alltoall, EVEN(input), EVEN(output))},
  {"neighbor_alltoallv", per_neighbor, per_neighbor, once, neighbors_share,
   CALL(Neighbor_alltoallv, neighbor_alltoallv, LISTED(input), LISTED(output))},
  {"neighbor_alltoallw", per_neighbor, per_neighbor, once, neighbors_share,
   CALL(Neighbor_alltoallw, neighbor_alltoallw, TYPED(input, wide_displacements),
        TYPED(output, wide_displacements))},
  // Only gpucoll.h and NCCL have a send and a receive, so this has no MPI call.
  {"sendrecv", one, one, once, predecessor, nullptr},
  // The output is an operand too. It starts out negative, so the maximum equals the input.
  {"reduce_local", one, one, once, self,
   [](const Arguments& a, Form, MPI_Request*) {
     return MPI_Reduce_local(a.input, a.output, a.count, a.type, a.maximum);
   }},
  // A plain copy with no MPI call, which shows the memory's bandwidth.
  {"copy", one, one, once, self,
   [](const Arguments& a, Form, MPI_Request*) {
     a.copy(a.output, a.input, a.block_bytes);
     return int{MPI_SUCCESS};
   }},
});
// clang-format on

}  // namespace

std::span<const Collective> all_collectives() { return kCollectives; }

const Collective& find_collective(std::string_view name) {
  return *std::ranges::find(kCollectives, name, &Collective::name);
}

MPI_Comm make_ring() {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const std::array sources = {neighbor(rank, ranks, 0), neighbor(rank, ranks, 1)};
  const std::array destinations = {sources[1], sources[0]};
  const std::array weights = {1, 1};
  MPI_Comm ring = MPI_COMM_NULL;
  MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 2, sources.data(), weights.data(), 2,
                                 destinations.data(), weights.data(), MPI_INFO_NULL, 0, &ring);
  return ring;
}

}  // namespace gpucoll::perf
