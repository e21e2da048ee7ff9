#include "core/tuning/selection_key.hpp"

#include <bit>

namespace gpucoll {

void SelectionKey::apply_settings(const gpucoll_settings& settings, Reducer reducer,
                                  Scaling scaling) {
  const bool floats = reducer.element >= GPUCOLL_F16 && reducer.element <= GPUCOLL_COMPLEX_F64;
  // An integer average has no exact partial means, so one step must form the whole sum.
  in_rank_order = reduces_across_ranks(pattern) &&
                  (floats ? settings.reproducible != 0 : scaling == Scaling::average);
  wide_accumulate = Reduction{reducer, scaling}.needs_wide_accumulate();
  suits_pipeline = !reducer.widens() || reducer.element_bytes() > 1;
  suits_switch = reducer == Reducer{} || in_switch(reducer) != Reducer{};
  // A stock component does not define MINLOC and MAXLOC on NaN.
  suits_collnet = reducer.element < GPUCOLL_PAIR_F32_I32 || reducer == Reducer{};
  // A rank knows only its own premultiplier, and the switch cannot scale at all.
  mappable = mappable && scaling != Scaling::premultiplied;
  bound = bound && scaling == Scaling::none;

  // An average stages two copies of each chunk.
  if (Reduction{reducer, scaling}.takes_means()) hardware.nvls_buffer_bytes /= 2;

  limits = {settings.min_channels, settings.nvls_channels,
            static_cast<int>(std::bit_floor<unsigned>(settings.cluster_size))};
  hardware.apply_channels(settings);
  if (spans_nodes()) hardware.limit_channels(settings.net_channels);
  if (limits.cluster_size > 1) {
    const int room = hardware.sharing.channels_in_clusters(hardware.links.channels);
    hardware.limit_channels(std::max(1, room - room % limits.cluster_size));
  }
}

Pattern pattern_of(gpucoll_collective collective) {
  switch (collective) {
    case coll_allreduce: return Pattern::allreduce;
    case coll_reduce: return Pattern::reduce;
    case coll_bcast: return Pattern::bcast;
    case coll_scan: return Pattern::scan;
    case coll_exscan: return Pattern::exscan;
    case coll_reduce_local: return Pattern::accumulate;
    case coll_allgather:
    case coll_allgatherv: return Pattern::allgather;
    case coll_reduce_scatter:
    case coll_reduce_scatter_block: return Pattern::reduce_scatter;
    case coll_scatter:
    case coll_scatterv: return Pattern::scatter;
    default: return Pattern::exchange;
  }
}

bool is_regular(gpucoll_collective collective) {
  return !is_exchange(pattern_of(collective)) || collective == coll_alltoall ||
         collective == coll_gather || collective == coll_scatter;
}

bool worth_mapping(gpucoll_collective collective, const Cluster& cluster, uint64_t block_bytes) {
  const Pattern pattern = pattern_of(collective);
  const int blocks = has_shares(pattern)    ? cluster.ranks()
                     : is_exchange(pattern) ? cluster.widest()
                                            : 1;
  return cluster.widest() > 1 && is_regular(collective) && !is_prefix(pattern) &&
         block_bytes * blocks >= kMiB;
}

SelectionKey plain_key(gpucoll_collective collective, const Cluster& cluster,
                       const Hardware& hardware, uint64_t block_bytes) {
  SelectionKey selection{collective, pattern_of(collective), &cluster, hardware, block_bytes};
  const bool neighborhood = collective >= coll_neighbor_allgather;
  selection.degree = neighborhood ? 2 : cluster.ranks() - 1;
  if (selection.spans_nodes()) {
    selection.mappable = worth_mapping(collective, cluster, block_bytes);
    return selection;
  }
  selection.mappable =
      hardware.sharing.always_exports() || worth_mapping(block_bytes, cluster.ranks());
  if (collective >= coll_alltoall && collective <= coll_alltoallw)
    selection.like_blocks = cluster.ranks();
  if (collective >= coll_neighbor_alltoall) selection.like_blocks = 2;
  return selection;
}

}  // namespace gpucoll
