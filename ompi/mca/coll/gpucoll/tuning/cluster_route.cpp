// Routes for a team on several nodes.

#include <bit>

#include "tuning/route.hpp"

namespace gpucoll {
namespace {

/// Up to here the number of hops matters more than the bytes sent.
constexpr uint64_t kSmallBytes = 64 * kKiB;
/// A message is long enough for its length to matter more than the cost of sending one.
constexpr uint64_t kSmallestChunkBytes = 32 * kKiB;
constexpr uint64_t kLargestChunkBytes = 256 * kKiB;
/// Per step: the most for which LL beats Simple.
constexpr uint64_t kLlBytes = kKiB;
constexpr uint64_t kGranule = 512;
/// From here on a double tree sends at most 3% more than a ring, whose plan grows with the nodes.
constexpr int kMostRingNodes = 32;
/// Enough blocks to fill a NIC, where none has to feed NVLink as well.
constexpr int kLoneChannels = 4;

class Chooser {
 public:
  Chooser(const Situation& situation, const gpucoll_settings& settings)
      : situation_(situation),
        settings_(settings),
        cluster_(*situation.cluster),
        bytes_(situation.largest_block_bytes) {}

  [[nodiscard]] Route route() const {
    Route route{algorithm(), Protocol::simple, false, 1, 0};
    route.spans_nodes = true;
    const uint64_t whole = whole_bytes(route.algorithm);
    const uint64_t bytes = whole > 0 ? whole : step_bytes(route.algorithm);
    if (takes_ll(route.algorithm, bytes)) {
      route.protocol = Protocol::ll;
      route.chunk_bytes = std::clamp<uint64_t>(round_up(bytes, kGranule), kGranule, kLlChunkBytes);
      return route;
    }
    route.greets = cluster_.widest() > 1;  // for the slots within a node
    if (whole > 0) {
      route.chunk_bytes = round_up(whole, kGranule);
    } else {
      spread(route, bytes);
    }
    return route;
  }

 private:
  [[nodiscard]] Algorithm algorithm() const {
    for (const Algorithm forced : family()) {
      if (works(forced)) return forced;
    }
    const int nodes = cluster_.nodes();
    const bool small = bytes_ <= kSmallBytes;
    if (is_exchange(situation_.pattern)) {
      const bool gains = cluster_.widest() > 1 && bytes_ <= kSmallBytes / cluster_.widest() / 2;
      return gains && works(Algorithm::gathered) ? Algorithm::gathered : Algorithm::one_shot;
    }
    if (!works(Algorithm::hierarchical)) {
      return small && works(Algorithm::one_shot) ? Algorithm::one_shot : Algorithm::rings;
    }
    // The others have every member of a node talk to every other.
    if (!small && !situation_.hardware.full_mesh && nodes <= kMostRingNodes)
      return Algorithm::rings;
    if (has_shares(situation_.pattern)) {
      return nodes > 2 && works(Algorithm::bruck) ? Algorithm::bruck : Algorithm::hierarchical;
    }
    if (works(Algorithm::doubling) && (small || nodes == 2)) return Algorithm::doubling;
    return small || nodes > kMostRingNodes ? Algorithm::double_tree : Algorithm::hierarchical;
  }

  [[nodiscard]] std::vector<Algorithm> family() const {
    switch (settings_.algorithm) {
      case GPUCOLL_ALGORITHM_RING: return {Algorithm::rings};
      case GPUCOLL_ALGORITHM_TREE: return {Algorithm::double_tree};
      case GPUCOLL_ALGORITHM_DIRECT: return {Algorithm::one_shot};
      case GPUCOLL_ALGORITHM_HIERARCHICAL: return {Algorithm::hierarchical, Algorithm::gathered};
      case GPUCOLL_ALGORITHM_LOGARITHMIC: return {Algorithm::doubling, Algorithm::bruck};
      case GPUCOLL_ALGORITHM_COLLNET_DIRECT: return {Algorithm::collnet_direct};
      case GPUCOLL_ALGORITHM_COLLNET_CHAIN: return {Algorithm::collnet_chain};
      default: return {};
    }
  }

  [[nodiscard]] bool works(Algorithm algorithm) const {
    if (!admits(algorithm, situation_.pattern)) return false;
    const bool fits = whole_bytes(algorithm) <= std::min(2 * kSmallBytes, room(algorithm));
    switch (algorithm) {
      case Algorithm::one_shot:
        return is_exchange(situation_.pattern) || situation_.ranks <= kMaxRanks;
      case Algorithm::bruck: return fits;
      case Algorithm::gathered:
        return situation_.alltoall && fits &&
               remote_peers(algorithm) + cluster_.widest() <= kMaxLinks;
      // Only a thread inside MPI may call another component.
      case Algorithm::collnet_direct:
      case Algorithm::collnet_chain: return situation_.blocking;
      default: return true;
    }
  }

  /// For a plan that works in scratch, the step that must be a single chunk. Zero for the others.
  [[nodiscard]] uint64_t whole_bytes(Algorithm algorithm) const {
    if (algorithm == Algorithm::bruck) return situation_.total_bytes;
    return algorithm == Algorithm::gathered ? bytes_ * cluster_.widest() : 0;
  }

  [[nodiscard]] int remote_peers(Algorithm algorithm) const {
    return std::max(1, count_remote_peers(algorithm, cluster_, situation_.degree));
  }

  /// For one slot of each channel, together.
  [[nodiscard]] uint64_t room(Algorithm algorithm) const {
    const Hardware& hardware = situation_.hardware;
    const uint64_t bytes =
        std::min(hardware.arena_bytes / 2 / std::min(remote_peers(algorithm), kMaxLinks),
                 hardware.bulk_bytes / std::max(1, cluster_.widest() - 1));
    return round_down(bytes / kFifoSlots, kGranule);
  }

  /// The length of the plan's longest step, if it has one band.
  [[nodiscard]] uint64_t step_bytes(Algorithm algorithm) const {
    const bool allreduce = situation_.pattern == Pattern::allreduce;
    if (algorithm == Algorithm::rings)
      return allreduce ? ceil_div(bytes_, situation_.ranks) : bytes_;
    if (algorithm == Algorithm::one_shot || algorithm == Algorithm::collnet_chain ||
        has_shares(situation_.pattern)) {
      return bytes_;
    }
    const uint64_t rail = slice(bytes_, cluster_.rails(), 0, kRailGranule).bytes;
    return allreduce && algorithm == Algorithm::hierarchical ? ceil_div(rail, cluster_.nodes())
                                                             : rail;
  }

  /// On one channel, since the CPU has to add and strip the flags. LL128 is never safe with a NIC.
  [[nodiscard]] bool takes_ll(Algorithm algorithm, uint64_t step_bytes) const {
    if (settings_.protocol == GPUCOLL_PROTOCOL_SIMPLE || algorithm >= Algorithm::collnet_direct ||
        remote_peers(algorithm) > situation_.hardware.flagged_links) {
      return false;
    }
    if (settings_.protocol != GPUCOLL_PROTOCOL_AUTO) return whole_bytes(algorithm) <= kLlChunkBytes;
    // It gains only on the hops within a node.
    return cluster_.widest() > 1 && step_bytes <= kLlBytes;
  }

  void spread(Route& route, uint64_t bytes) const {
    const uint64_t room = this->room(route.algorithm);
    uint64_t most = std::min(situation_.hardware.max_channels,
                             cluster_.widest() > 1 ? kMaxChannels : kLoneChannels);
    if (settings_.channels > 0) most = std::min<uint64_t>(most, settings_.channels);
    most = std::clamp<uint64_t>(room / kSmallestChunkBytes, 1, most);

    const uint64_t useful = std::clamp<uint64_t>(bytes / kSmallestChunkBytes, 1, most);
    if (route.algorithm == Algorithm::double_tree) route.bands = std::min<int>(useful, 2);
    if (route.algorithm == Algorithm::rings) route.bands = std::min<int>(useful, cluster_.rails());
    const bool striped = count_stripes(route.algorithm, situation_.pattern, situation_.ranks) > 1;
    route.channels = static_cast<int>(striped ? most : round_down(useful, route.bands));
    route.stripes = striped ? route.channels : route.bands;

    const uint64_t largest =
        std::min(kLargestChunkBytes, round_down(room / route.channels, kGranule));
    // A band's slice may be rounded up.
    const uint64_t share =
        ceil_div(bytes, round_down(useful, route.bands)) + (route.bands > 1 ? 128 : 0);
    const uint64_t rounds = std::max<uint64_t>(1, ceil_div(share, largest));
    route.chunk_bytes = round_up(std::max<uint64_t>(1, ceil_div(share, rounds)), kGranule);
  }

  const Situation& situation_;
  const gpucoll_settings& settings_;
  const Cluster& cluster_;
  uint64_t bytes_;
};

}  // namespace

Route choose_cluster_route(const Situation& situation, const gpucoll_settings& settings) {
  return Chooser(situation, settings).route();
}

}  // namespace gpucoll
