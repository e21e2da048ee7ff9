// Chooses the channels and the chunk size for a team on several nodes.

#include "core/tuning/route.hpp"
#include "transports/ucx/limits.hpp"

namespace gpucoll {
namespace {

/// From this size on, a message's length costs more than its fixed overhead.
constexpr uint64_t kSmallestNetChunkBytes = 32 * kKiB;
/// The most that one thread block assembles in scratch.
constexpr uint64_t kLargestWholeBytes = 128 * kKiB;

class ClusterLayout {
 public:
  ClusterLayout(const Method& method, const SelectionKey& selection)
      : method_(method),
        selection_(selection),
        hardware_(selection.hardware),
        cluster_(*selection.cluster),
        info_(info_of(method.algorithm)),
        bytes_(selection.largest_block_bytes),
        whole_bytes_(bytes_ * info_.blocks_in_one_chunk(selection.shape())),
        net_links_(info_.one_link ? 1 : std::max(1, info_.remote_peers(selection.shape()))),
        local_zero_copy_(can_map_peers()) {}

  [[nodiscard]] bool works() const {
    if (!has_protocol() || whole_bytes_ > std::min(kLargestWholeBytes, room())) return false;
    if (info_.spans_nodes_only_for_order) return selection_.in_rank_order;
    // Only a thread inside MPI may call another component.
    if (info_.collnet) return selection_.blocking && selection_.suits_collnet;
    const bool is_alltoall = selection_.collective == coll_alltoall;
    if (info_.id == Algorithm::aggregated)
      return is_alltoall && net_links_ + cluster_.widest() <= kMaxLinks;
    if (info_.id == Algorithm::forwarded)
      return is_alltoall && is_even() && cluster_.widest() > 1 && hardware_.links.full_mesh;
    if (info_.id == Algorithm::bruck) {
      return all_shares_bytes() <= (method_.protocol == Protocol::ll
                                        ? kLlChunkBytes
                                        : scratch_bytes() / 2 * cluster_.rails());
    }
    if (info_.order != AlgorithmInfo::Order::in_one_step) return true;
    // A step has at most `kMaxRanks` sources.
    return is_exchange(selection_.pattern) ? net_links_ <= kMaxLinks
                                           : cluster_.ranks() <= kMaxRanks;
  }

  [[nodiscard]] Route route() const {
    Route route{.algorithm = info_.id, .protocol = method_.protocol, .spans_nodes = true};
    const uint64_t bytes = whole_bytes_ > 0               ? whole_bytes_
                           : info_.id == Algorithm::bruck ? all_shares_bytes()
                                                          : step_bytes();
    if (route.protocol == Protocol::ll) {
      route.speculative = may_speculate();
      // A speculative kernel also saves its whole output, in as few chunks as it can.
      const uint64_t longest = route.speculative ? std::max(bytes, buffer_bytes()) : bytes;
      route.chunk_bytes = std::min<uint64_t>(in_granules(longest), kLlChunkBytes);
      if (info_.one_link) route.piece_bytes = round_up(in_granules(bytes), route.chunk_bytes);
      return route;
    }
    route.entry_barrier = cluster_.widest() > 1;  // a call divides the node's Simple slots anew
    route.local_zero_copy = local_zero_copy_;
    route.exit_barrier = local_zero_copy_ && selection_.on_stream;
    if (whole_bytes_ > 0) {
      route.chunk_bytes = in_granules(bytes);
    } else if (info_.id == Algorithm::bruck) {
      cut_into_segments(route, bytes);
    } else if (info_.one_link) {
      cut_into_pieces(route, bytes);
    } else {
      distribute(route, bytes);
    }
    return route;
  }

 private:
  static uint64_t in_granules(uint64_t bytes) {
    return round_up(std::max<uint64_t>(1, bytes), kChunkGranule);
  }

  [[nodiscard]] bool is_even() const { return cluster_.rails() == cluster_.widest(); }
  [[nodiscard]] uint64_t all_shares_bytes() const { return bytes_ * cluster_.ranks(); }
  [[nodiscard]] uint64_t scratch_bytes() const {
    return selection_.on_stream ? kStreamScratchBytes : 4 * kStreamScratchBytes;
  }

  /// As on one node, a rank reads from its peers only over NVLink.
  [[nodiscard]] bool can_map_peers() const {
    const bool only_writes =
        selection_.pattern == Pattern::allgather || info_.id == Algorithm::pairwise;
    return info_.local_zero_copy && selection_.mappable && cluster_.widest() > 1 &&
           (hardware_.links.full_mesh || only_writes) &&
           (is_even() || !has_shares(selection_.pattern));
  }

  /// Before the vote has ended, only the signature shows that a node's ranks agree on all sizes.
  [[nodiscard]] bool may_speculate() const {
    const gpucoll_collective collective = selection_.collective;
    return !selection_.on_stream && is_regular(collective) && collective != coll_allgatherv &&
           collective != coll_reduce_scatter && buffer_bytes() <= kMaxSpeculativeBytes;
  }

  /// The size of the largest buffer, if all blocks are equal.
  [[nodiscard]] uint64_t buffer_bytes() const {
    const bool block_per_rank = has_shares(selection_.pattern) || is_exchange(selection_.pattern);
    return block_per_rank ? all_shares_bytes() : bytes_;
  }

  /// LL has one channel, since the CPU adds and strips the flags. LL128 is never safe with a NIC.
  [[nodiscard]] bool has_protocol() const {
    return method_.protocol == Protocol::simple ||
           (method_.protocol == Protocol::ll && !info_.collnet &&
            selection_.limits.min_channels <= 1 && net_links_ <= hardware_.ll_links &&
            whole_bytes_ <= kLlChunkBytes);
  }

  /// The memory for one slot of a link, which all channels divide.
  [[nodiscard]] uint64_t room() const {
    // A node has three peers in one of two trees and one in the other, each on half of the
    // channels.
    const bool two_trees = info_.on_rails && info_.max_rings(selection_.shape()) == 2;
    uint64_t bytes = hardware_.arena_bytes / 2 / (two_trees ? std::min(2, net_links_) : net_links_);
    if (!local_zero_copy_)
      bytes = std::min(bytes, hardware_.bulk_bytes / std::max(1, cluster_.widest() - 1));
    if (info_.multicasts)
      bytes = std::min(
          bytes, hardware_.nvls_buffer_bytes / count_nvls_areas(selection_.pattern, cluster_));
    // Beside its own segments, a rank of Bruck's algorithm has one on each channel in scratch.
    if (info_.id == Algorithm::bruck) bytes = std::min(bytes, scratch_bytes() / 4 * kFifoSlots);
    return round_down(bytes / kFifoSlots, kChunkGranule);
  }

  [[nodiscard]] int most_channels() const {
    return static_cast<int>(
        std::clamp<uint64_t>(room() / kSmallestNetChunkBytes, 1,
                             std::min({method_.max_channels, hardware_.links.channels,
                                       kMaxNetChannelsInAll / net_links_})));
  }

  [[nodiscard]] int channels_for(uint64_t parts) const {
    return static_cast<int>(std::clamp<uint64_t>(
        std::max<uint64_t>(parts, selection_.limits.min_channels), 1, most_channels()));
  }

  [[nodiscard]] uint64_t largest_chunk(int channels) const {
    const auto bytes = std::min<uint64_t>({largest_net_chunk_bytes(hardware_.links.nic_rate),
                                           method_.max_chunk_bytes, room() / channels});
    return std::max(kChunkGranule, round_down(bytes, kChunkGranule));
  }

  /// Cuts what one channel moves of a step into equal chunks.
  [[nodiscard]] uint32_t chunk_for(uint64_t share, int channels) const {
    return in_granules(ceil_div(share, ceil_div(in_granules(share), largest_chunk(channels))));
  }

  /// The length of the plan's longest step, if each rail has one ring or tree.
  [[nodiscard]] uint64_t step_bytes() const {
    const bool on_rails = info_.on_rails && !has_shares(selection_.pattern);
    const uint64_t bytes =
        on_rails ? slice(bytes_, cluster_.rails(), 0, kRailGranule).bytes : bytes_;
    if (selection_.pattern != Pattern::allreduce || !info_.slices_allreduce) return bytes;
    return ceil_div(bytes, on_rails ? cluster_.nodes() : cluster_.ranks());
  }

  /// Spreads each step over the channels of its ring or tree.
  void distribute(Route& route, uint64_t bytes) const {
    const int useful = channels_for(bytes / kSmallestNetChunkBytes);
    const int ring_count = std::min(useful, info_.max_rings(selection_.shape()));
    const int busy = useful - useful % ring_count;
    const bool grouped = count_channel_groups(info_.id, selection_.pattern, cluster_.ranks()) > 1;
    route.ring_count = ring_count;
    route.channels = grouped ? most_channels() : busy;
    route.channel_groups = grouped ? route.channels : route.ring_count;
    // `slice` may round a ring's part up by 128 bytes.
    route.chunk_bytes =
        chunk_for(ceil_div(bytes, busy) + (ring_count > 1 ? 128 : 0), route.channels);
  }

  /// Cuts an exchange's blocks into enough pieces to balance the channels. Blocks of unknown size
  /// may be far longer than assumed, and get pieces of the assumed size.
  void cut_into_pieces(Route& route, uint64_t bytes) const {
    const uint64_t peers = std::max(1, selection_.degree);
    const uint64_t most = most_channels();
    const bool known = is_regular(selection_.collective);
    const auto pieces = std::clamp<uint64_t>(
        known ? std::min(bytes / kSmallestNetChunkBytes, ceil_div(4 * most, peers)) : 1, 1, most);
    route.channels = route.ring_count = route.channel_groups =
        channels_for(known ? peers * pieces : most);
    const uint64_t piece = in_granules(ceil_div(bytes, pieces));
    route.chunk_bytes = chunk_for(piece, route.channels);
    route.piece_bytes = round_up(piece, route.chunk_bytes);
  }

  void cut_into_segments(Route& route, uint64_t bytes) const {
    route.piece_bytes = route.chunk_bytes =
        std::min(in_granules(bytes), largest_chunk(most_channels()));
    route.channels = route.ring_count = route.channel_groups =
        channels_for(ceil_div(bytes, route.piece_bytes * cluster_.rails()));
  }

  const Method& method_;
  const SelectionKey& selection_;
  const Hardware& hardware_;
  const Cluster& cluster_;
  const AlgorithmInfo& info_;
  uint64_t bytes_;
  uint64_t whole_bytes_;  ///< what must fit in one chunk of scratch, or zero
  int net_links_;
  bool local_zero_copy_;
};

}  // namespace

std::optional<Route> lay_out_on_cluster(const Method& method, const SelectionKey& selection) {
  const ClusterLayout layout(method, selection);
  return layout.works() ? std::optional(layout.route()) : std::nullopt;
}

}  // namespace gpucoll
