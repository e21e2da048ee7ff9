// Chooses the channels and the chunk size for a team on several nodes.

#include "core/tuning/route.hpp"

namespace gpucoll {
namespace {

/// From this size on, a message's length costs more than its fixed overhead.
constexpr uint64_t kSmallestNetChunkBytes = 32 * kKiB;
constexpr uint64_t kLargestChunkBytes = 256 * kKiB;
/// The most that one thread block assembles in scratch.
constexpr uint64_t kLargestWholeBytes = 128 * kKiB;

class ClusterLayout {
 public:
  ClusterLayout(const Method& method, const SelectionKey& selection)
      : method_(method),
        selection_(selection),
        cluster_(*selection.cluster),
        info_(info_of(method.algorithm)),
        bytes_(selection.largest_block_bytes),
        whole_bytes_(bytes_ * info_.blocks_in_one_chunk(selection.shape())),
        remote_peers_(std::max(1, info_.remote_peers(selection.shape()))) {}

  [[nodiscard]] bool works() const {
    if (!has_protocol() || whole_bytes_ > std::min(kLargestWholeBytes, room())) return false;
    if (info_.spans_nodes_only_for_order) return selection_.in_rank_order;
    // Only a thread inside MPI may call another component.
    if (info_.collnet) return selection_.blocking && selection_.suits_collnet;
    if (info_.id == Algorithm::aggregated)
      return selection_.collective == coll_alltoall &&
             remote_peers_ + cluster_.widest() <= kMaxLinks;
    // A step has at most `kMaxRanks` sources.
    return info_.order != AlgorithmInfo::Order::in_one_step || is_exchange(selection_.pattern) ||
           cluster_.ranks() <= kMaxRanks;
  }

  [[nodiscard]] Route route() const {
    Route route{.algorithm = info_.id, .protocol = method_.protocol, .spans_nodes = true};
    const uint64_t bytes = whole_bytes_ > 0 ? whole_bytes_ : step_bytes();
    if (route.protocol == Protocol::ll) {
      route.chunk_bytes =
          std::clamp<uint64_t>(round_up(bytes, kChunkGranule), kChunkGranule, kLlChunkBytes);
      return route;
    }
    route.entry_barrier = cluster_.widest() > 1;  // a call divides the node's Simple slots anew
    if (whole_bytes_ > 0) {
      route.chunk_bytes = round_up(bytes, kChunkGranule);
    } else {
      distribute(route, bytes);
    }
    return route;
  }

 private:
  /// LL has one channel, since the CPU adds and strips the flags. LL128 is never safe with a NIC.
  [[nodiscard]] bool has_protocol() const {
    return method_.protocol == Protocol::simple ||
           (method_.protocol == Protocol::ll && !info_.collnet &&
            selection_.limits.min_channels <= 1 && remote_peers_ <= selection_.hardware.ll_links &&
            whole_bytes_ <= kLlChunkBytes);
  }

  /// The memory for one slot of a link, which all channels divide.
  [[nodiscard]] uint64_t room() const {
    const Hardware& hardware = selection_.hardware;
    uint64_t bytes = std::min(hardware.arena_bytes / 2 / std::min(remote_peers_, kMaxLinks),
                              hardware.bulk_bytes / std::max(1, cluster_.widest() - 1));
    if (info_.multicasts)
      bytes = std::min(bytes,
                       hardware.nvls_buffer_bytes / count_nvls_areas(selection_.pattern, cluster_));
    return round_down(bytes / kFifoSlots, kChunkGranule);
  }

  /// The length of the plan's longest step, if each rail has one ring or tree.
  [[nodiscard]] uint64_t step_bytes() const {
    const bool on_rails = info_.on_rails && !has_shares(selection_.pattern);
    const uint64_t bytes =
        on_rails ? slice(bytes_, cluster_.rails(), 0, kRailGranule).bytes : bytes_;
    if (selection_.pattern != Pattern::allreduce || !info_.slices_allreduce) return bytes;
    return ceil_div(bytes, on_rails ? cluster_.nodes() : cluster_.ranks());
  }

  void distribute(Route& route, uint64_t bytes) const {
    const uint64_t allowed = std::min(method_.max_channels, selection_.hardware.links.channels);
    const uint64_t limit =
        std::max<uint64_t>(1, std::min(room() / kSmallestNetChunkBytes, allowed));
    const uint64_t useful =
        std::clamp<uint64_t>(std::max(bytes / kSmallestNetChunkBytes,
                                      static_cast<uint64_t>(selection_.limits.min_channels)),
                             1, limit);

    const int ring_count = std::min<int>(useful, info_.max_rings(selection_.shape()));
    const bool grouped = count_channel_groups(info_.id, selection_.pattern, cluster_.ranks()) > 1;
    route.ring_count = ring_count;
    route.channels = static_cast<int>(grouped ? limit : round_down(useful, ring_count));
    route.channel_groups = grouped ? route.channels : route.ring_count;

    const auto largest =
        std::min<uint64_t>({kLargestChunkBytes, method_.max_chunk_bytes, room() / route.channels});
    // `slice` may round a ring's part up by 128 bytes.
    const uint64_t share =
        ceil_div(bytes, round_down(useful, ring_count)) + (ring_count > 1 ? 128 : 0);
    const uint64_t iterations = std::max<uint64_t>(
        1, ceil_div(share, std::max(kChunkGranule, round_down(largest, kChunkGranule))));
    route.chunk_bytes = round_up(std::max<uint64_t>(1, ceil_div(share, iterations)), kChunkGranule);
  }

  const Method& method_;
  const SelectionKey& selection_;
  const Cluster& cluster_;
  const AlgorithmInfo& info_;
  uint64_t bytes_;
  uint64_t whole_bytes_;  ///< what must fit in one chunk of scratch, or zero
  int remote_peers_;
};

}  // namespace

std::optional<Route> lay_out_on_cluster(const Method& method, const SelectionKey& selection) {
  const ClusterLayout layout(method, selection);
  return layout.works() ? std::optional(layout.route()) : std::nullopt;
}

}  // namespace gpucoll
