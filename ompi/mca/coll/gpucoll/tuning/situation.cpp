#include "tuning/situation.hpp"

namespace gpucoll {

Pattern pattern_of(gpucoll_collective collective) {
  switch (collective) {
    case gpucoll_allreduce: return Pattern::allreduce;
    case gpucoll_reduce: return Pattern::reduce;
    case gpucoll_bcast: return Pattern::bcast;
    case gpucoll_scan: return Pattern::scan;
    case gpucoll_exscan: return Pattern::exscan;
    case gpucoll_reduce_local: return Pattern::accumulate;
    case gpucoll_allgather:
    case gpucoll_allgatherv: return Pattern::allgather;
    case gpucoll_reduce_scatter:
    case gpucoll_reduce_scatter_block: return Pattern::reduce_scatter;
    case gpucoll_scatter:
    case gpucoll_scatterv: return Pattern::scatter;
    default: return Pattern::exchange;
  }
}

bool is_regular(gpucoll_collective collective) {
  return !is_exchange(pattern_of(collective)) || collective == gpucoll_alltoall ||
         collective == gpucoll_gather || collective == gpucoll_scatter;
}

Situation plain_situation(gpucoll_collective collective, const Cluster& cluster,
                          const Hardware& hardware, uint64_t block_bytes) {
  Situation situation{collective, pattern_of(collective), &cluster, hardware, block_bytes};
  const bool neighborhood = collective >= gpucoll_neighbor_allgather;
  situation.degree = neighborhood ? 2 : cluster.ranks() - 1;
  if (situation.spans_nodes()) return situation;
  situation.mappable = hardware.time_sliced || worth_mapping(block_bytes, cluster.ranks());
  if (collective >= gpucoll_alltoall && collective <= gpucoll_alltoallw)
    situation.like_blocks = cluster.ranks();
  if (collective >= gpucoll_neighbor_alltoall) situation.like_blocks = 2;
  return situation;
}

}  // namespace gpucoll
