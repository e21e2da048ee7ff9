// Routes for a team on several nodes.

#include "core/tuning/route.hpp"

namespace gpucoll {
namespace {

/// A message is long enough for its length to matter more than the cost of sending one.
constexpr uint64_t kSmallestNetChunkBytes = 32 * kKiB;
constexpr uint64_t kLargestChunkBytes = 256 * kKiB;
/// The most that one block puts together in scratch.
constexpr uint64_t kLargestWholeBytes = 128 * kKiB;

class ClusterLayout {
 public:
  ClusterLayout(const Method& method, const SelectionKey& selection)
      : method_(method),
        selection_(selection),
        cluster_(*selection.cluster),
        algorithm_(method.algorithm),
        bytes_(selection.largest_block_bytes),
        remote_peers_(std::max(1, count_remote_peers(algorithm_, cluster_, selection.degree))) {}

  [[nodiscard]] bool works() const {
    if (!has_protocol()) return false;
    const bool fits = whole_bytes() <= std::min(kLargestWholeBytes, room());
    switch (algorithm_) {
      case Algorithm::one_shot:
        return is_exchange(selection_.pattern) || cluster_.ranks() <= kMaxRanks;
      case Algorithm::two_shot: return selection_.in_rank_order;
      case Algorithm::bruck: return fits;
      case Algorithm::gathered:
        return selection_.collective == coll_alltoall && fits &&
               remote_peers_ + cluster_.widest() <= kMaxLinks;
      // Only a thread inside MPI may call another component.
      case Algorithm::collnet_direct:
      case Algorithm::collnet_chain: return selection_.blocking && selection_.suits_collnet;
      default: return algorithm_ >= Algorithm::rings;
    }
  }

  [[nodiscard]] Route route() const {
    Route route{.algorithm = algorithm_, .protocol = method_.protocol, .spans_nodes = true};
    const uint64_t bytes = whole_bytes() > 0 ? whole_bytes() : step_bytes();
    if (route.protocol == Protocol::ll) {
      route.chunk_bytes =
          std::clamp<uint64_t>(round_up(bytes, kChunkGranule), kChunkGranule, kLlChunkBytes);
      return route;
    }
    route.entry_barrier = cluster_.widest() > 1;  // for the slots within a node
    if (whole_bytes() > 0) {
      route.chunk_bytes = round_up(bytes, kChunkGranule);
    } else {
      spread(route, bytes);
    }
    return route;
  }

 private:
  /// LL has one channel, since the CPU adds and strips the flags. LL128 is never safe with a NIC.
  [[nodiscard]] bool has_protocol() const {
    return method_.protocol == Protocol::simple ||
           (method_.protocol == Protocol::ll && algorithm_ < Algorithm::collnet_direct &&
            selection_.limits.min_channels <= 1 &&
            remote_peers_ <= selection_.hardware.flagged_links && whole_bytes() <= kLlChunkBytes);
  }

  /// For a plan that works in scratch, the step that must be a single chunk. Zero for the others.
  [[nodiscard]] uint64_t whole_bytes() const {
    if (algorithm_ == Algorithm::bruck) return bytes_ * cluster_.ranks();
    return algorithm_ == Algorithm::gathered ? bytes_ * cluster_.widest() : 0;
  }

  /// For one slot of each channel, together.
  [[nodiscard]] uint64_t room() const {
    const Hardware& hardware = selection_.hardware;
    uint64_t bytes = std::min(hardware.arena_bytes / 2 / std::min(remote_peers_, kMaxLinks),
                              hardware.bulk_bytes / std::max(1, cluster_.widest() - 1));
    if (is_nvls(algorithm_)) bytes = std::min(bytes, hardware.nvls_buffer_bytes / kAreas);
    return round_down(bytes / kFifoSlots, kChunkGranule);
  }

  /// The length of the plan's longest step, if each rail has one band.
  [[nodiscard]] uint64_t step_bytes() const {
    const bool allreduce = selection_.pattern == Pattern::allreduce;
    if (algorithm_ == Algorithm::rings || algorithm_ == Algorithm::two_shot)
      return allreduce ? ceil_div(bytes_, cluster_.ranks()) : bytes_;
    if (algorithm_ == Algorithm::one_shot || algorithm_ == Algorithm::chain ||
        algorithm_ == Algorithm::collnet_chain || has_shares(selection_.pattern)) {
      return bytes_;
    }
    const uint64_t rail = slice(bytes_, cluster_.rails(), 0, kRailGranule).bytes;
    return allreduce && algorithm_ == Algorithm::hierarchical ? ceil_div(rail, cluster_.nodes())
                                                              : rail;
  }

  void spread(Route& route, uint64_t bytes) const {
    // With a window, each rail has channels of its own.
    const int sets = is_nvls(algorithm_) ? cluster_.rails() : 1;
    const uint64_t allowed = std::min(method_.max_channels, selection_.hardware.links.channels);
    const uint64_t limit =
        std::max<uint64_t>(1, std::min(room() / kSmallestNetChunkBytes, allowed) / sets);
    const uint64_t useful = std::clamp<uint64_t>(
        std::max(bytes / kSmallestNetChunkBytes, ceil_div(selection_.limits.min_channels, sets)), 1,
        limit);

    const bool trees =
        algorithm_ == Algorithm::double_tree || (sets > 1 && !has_shares(selection_.pattern));
    const int ring_count = std::min<int>(useful, trees                            ? 2
                                                 : algorithm_ == Algorithm::rings ? cluster_.rails()
                                                                                  : 1);
    const bool striped = count_channel_groups(algorithm_, selection_.pattern, cluster_.ranks()) > 1;
    route.ring_count = sets * ring_count;
    route.channels = static_cast<int>(striped ? limit : sets * round_down(useful, ring_count));
    route.channel_groups = striped ? route.channels : route.ring_count;

    const auto largest =
        std::min<uint64_t>({kLargestChunkBytes, method_.max_chunk_bytes, room() / route.channels});
    // A band's slice may be rounded up.
    const uint64_t share =
        ceil_div(bytes, round_down(useful, ring_count)) + (ring_count > 1 ? 128 : 0);
    const uint64_t rounds = std::max<uint64_t>(
        1, ceil_div(share, std::max(kChunkGranule, round_down(largest, kChunkGranule))));
    route.chunk_bytes = round_up(std::max<uint64_t>(1, ceil_div(share, rounds)), kChunkGranule);
  }

  const Method& method_;
  const SelectionKey& selection_;
  const Cluster& cluster_;
  Algorithm algorithm_;
  uint64_t bytes_;
  int remote_peers_;
};

}  // namespace

std::optional<Route> lay_out_on_cluster(const Method& method, const SelectionKey& selection) {
  const ClusterLayout layout(method, selection);
  return layout.works() ? std::optional(layout.route()) : std::nullopt;
}

}  // namespace gpucoll
