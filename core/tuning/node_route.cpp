// Chooses the kernel, the channels and the chunk size for a team on one node.

#include <bit>

#include "core/tuning/route.hpp"

namespace gpucoll {
namespace {

// A thread block gets at least this much work, unless the method limits the chunk size.
constexpr uint64_t kSmallestChunkBytes = 2 * kKiB;
constexpr uint64_t kSmallestZeroCopyChunkBytes = 4 * kKiB;
constexpr uint64_t kLargestSlotBytes = 16 * kSweepBytes;
/// With longer chunks, all blocks write at one time and read at another, and half of PCIe idles.
constexpr uint64_t kLargestPcieSlotBytes = 2 * kSweepBytes;
/// A multiple of every element size, of a cache line, and of the 240 bytes in two LL128 lines.
constexpr uint64_t kLl128Granule = 1920;
/// Beyond this many iterations, other protocols are faster than the ll_direct and ll_ring kernels.
constexpr uint64_t kMaxIterations = 8;
/// With more work for each thread block, the static schedule's saving no longer matters.
constexpr uint64_t kMaxStaticChunkBytes = 256 * kKiB;
/// More thread blocks on a GPU keep its memory busy anyway, and would evict the slots from L2.
constexpr int kMaxPrefetchingBlocks = 64;

class NodeLayout {
 public:
  NodeLayout(const Method& method, const SelectionKey& selection)
      : method_(method),
        selection_(selection),
        hardware_(selection.hardware),
        ranks_(selection.ranks()),
        channels_(std::min(method.max_channels, hardware_.links.channels)),
        route_{method.algorithm, method.protocol} {}

  [[nodiscard]] bool works() const {
    const bool simple = method_.protocol == Protocol::simple;
    if (ranks_ == 1) return method_.algorithm == Algorithm::one_shot && simple;
    if (method_.algorithm == Algorithm::nvls_zero_copy) return selection_.bound;
    if (!route_.zero_copy()) return method_.protocol != Protocol::ll128 || hardware_.whole_lines;
    return selection_.mappable && simple && suits_links() &&
           (route_.delegated() ? hardware_.sharing.allows_delegation(selection_.on_stream)
                               : hardware_.sharing.allows_zero_copy_per_rank());
  }

  Route route() {
    if (ranks_ == 1) {
      distribute(selection_.largest_block_bytes, whole_gpu(), Method::kAnyChunkBytes);
    } else if (route_.zero_copy()) {
      with_zero_copy();
      if (!route_.entry_barrier && !route_.exit_barrier && !route_.pipelined() &&
          !route_.multicasts() && !selection_.wide_accumulate && !is_prefix(selection_.pattern) &&
          route_.chunk_bytes <= kMaxStaticChunkBytes)
        route_.kernel = KernelKind::zero_copy_static;
    } else if (route_.multicasts()) {
      through_nvls_buffer();
    } else {
      over_fifos();
      route_.paired = route_.kernel == KernelKind::executor && in_lockstep();
    }
    if (ranks_ > 1 && !route_.zero_copy()) {
      route_.prefetches =
          route_.channels * hardware_.sharing.ranks_per_gpu() <= kMaxPrefetchingBlocks;
    }
    return route_;
  }

 private:
  /// A read over PCIe waits for a round trip and often runs at a fraction of a write's rate, so
  /// only NVLink gets the zero-copy plans that read from peers. Under time slicing, a FIFO would be
  /// far slower still.
  [[nodiscard]] bool suits_links() const {
    return hardware_.links.full_mesh || hardware_.sharing.time_sliced() ||
           selection_.pattern == Pattern::allgather || selection_.pattern == Pattern::exchange;
  }

  [[nodiscard]] int whole_gpu() const {
    return std::min(method_.max_channels, hardware_.gpu_channels);
  }

  [[nodiscard]] bool in_lockstep() const {
    return info_of(route_.algorithm).in_lockstep(selection_.pattern);
  }

  /// The length of the plan's longest step.
  [[nodiscard]] uint64_t step_bytes() const {
    const uint64_t bytes = selection_.largest_block_bytes;
    const bool sliced =
        selection_.pattern == Pattern::allreduce && info_of(route_.algorithm).slices_allreduce;
    return sliced ? slice(bytes, ranks_, 0).bytes : bytes;
  }

  void over_fifos() {
    const int ll_channels = std::min(channels_, hardware_.ll_channels);
    if (fit_ll_direct(ll_channels)) return;
    route_.channel_groups = count_channel_groups(route_.algorithm, selection_.pattern, ranks_);
    if (route_.protocol != Protocol::simple) {
      const bool ll = route_.protocol == Protocol::ll;
      distribute(step_bytes(), ll_channels, ll ? kLlChunkBytes : kLl128ChunkBytes);
      const uint64_t iterations =
          ceil_div(step_bytes(), uint64_t{route_.chunk_bytes} * route_.channels);
      if (ll && route_.algorithm == Algorithm::ring && !selection_.wide_accumulate &&
          2 * ranks_ - 1 <= static_cast<int>(RingWork::kMaxSteps) && iterations <= kMaxIterations) {
        route_.kernel = KernelKind::ll_ring;
        route_.iterations = static_cast<int>(iterations);
      }
      return;
    }
    divide_into_slots(hardware_.bulk_bytes, count_ports(route_.algorithm, ranks_));
  }

  void through_nvls_buffer() {
    route_.channel_groups = count_channel_groups(route_.algorithm, selection_.pattern, ranks_);
    divide_into_slots(hardware_.nvls_buffer_bytes,
                      count_nvls_areas(selection_.pattern, *selection_.cluster));
  }

  /// Divides a rank's memory for Simple slots among `fifos` FIFOs on each channel. Each call does
  /// that anew, so a receiver must have ended its last call before a sender begins.
  void divide_into_slots(uint64_t bytes, int fifos) {
    route_.entry_barrier = true;
    const uint64_t room = bytes / kFifoSlots / fifos;
    const uint64_t channels = std::clamp<uint64_t>(room / kChunkGranule, 1, channels_);
    const uint64_t slot = std::min(
        hardware_.links.full_mesh ? kLargestSlotBytes : kLargestPcieSlotBytes, room / channels);
    distribute(step_bytes(), channels,
               slot < 2 * kSweepBytes ? slot : round_down(slot, kSweepBytes));
  }

  /// Selects the ll_direct kernel, if the plan is direct and needs only a few chunks per channel.
  bool fit_ll_direct(int max_channels) {
    constexpr uint64_t kWarpBytes = 32 * sizeof(Pack);
    const uint64_t bytes = step_bytes();
    const bool direct =
        route_.algorithm == Algorithm::one_shot || route_.algorithm == Algorithm::two_shot;
    const uint64_t preferred =
        std::min<uint64_t>(ranks_ > 8 ? kKiB : kSmallestChunkBytes, method_.max_chunk_bytes);
    const uint64_t minimum = std::max(kWarpBytes, std::min(bytes, preferred));
    const uint64_t max_chunk =
        std::bit_floor(std::min<uint64_t>(kLlChunkBytes, kLlDirectPacks * sizeof(Pack) / ranks_));
    const uint64_t chunk =
        std::min(max_chunk, std::bit_ceil(std::max(minimum, ceil_div(bytes, max_channels))));
    const uint64_t chunks = std::max<uint64_t>(1, ceil_div(bytes, chunk));
    const uint64_t iterations = ceil_div(chunks, max_channels);
    if (!direct || route_.protocol != Protocol::ll || ranks_ > kMaxDirectRanks ||
        selection_.limits.min_channels > 1 || iterations > kMaxIterations) {
      return false;
    }
    route_.kernel = KernelKind::ll_direct;
    route_.chunk_bytes = chunk;
    route_.iterations = static_cast<int>(iterations);
    route_.channels = static_cast<int>(ceil_div(chunks, iterations));
    return true;
  }

  void with_zero_copy() {
    const Pattern pattern = selection_.pattern;
    const bool sliced = !is_exchange(pattern) && !has_shares(pattern);
    uint64_t bytes = selection_.largest_block_bytes;
    if (route_.delegated()) {
      // The GPU's leader runs the steps of every rank.
      side_by_side(bytes, sliced ? 1 : std::min(ranks_ * selection_.like_blocks, whole_gpu()),
                   whole_gpu());
      try_pipeline(whole_gpu());
      return;
    }
    const int channels =
        hardware_.sharing.zero_copy_fills_gpu(selection_.on_stream) ? whole_gpu() : channels_;
    route_.entry_barrier = selection_.may_use_entry_barrier() && channels == channels_;
    route_.exit_barrier = selection_.on_stream;
    const bool beside_root = pattern == Pattern::bcast || pattern == Pattern::reduce;
    const int workers = ranks_ - (beside_root && ranks_ > 2 ? 1 : 0);
    if (sliced) bytes = round_up(ceil_div(bytes, workers), kZeroCopyGranule);
    side_by_side(bytes, std::clamp(selection_.like_blocks, 1, channels / 4 + 1), channels);
    try_pipeline(channels);
  }

  /// Gives equal steps their own channels, so that a thread block need not drain between steps.
  void side_by_side(uint64_t step_bytes, int steps, int channels) {
    distribute(step_bytes, channels / steps, Method::kAnyChunkBytes);
    route_.channels =
        std::max(route_.channels * steps, std::min(selection_.limits.min_channels, channels));
  }

  /// Selects the pipelined schedule, if the method's chunks are below a thread block's share.
  void try_pipeline(int channels) {
    // The steps of a prefix sum must run in order.
    if (is_prefix(selection_.pattern) || !selection_.suits_pipeline || route_.multicasts() ||
        std::max(method_.max_chunk_bytes, kPipelinedChunkBytes) >= route_.chunk_bytes)
      return;
    route_.kernel = KernelKind::zero_copy_pipelined;
    route_.channels = channels;
    route_.chunk_bytes = kPipelinedChunkBytes;
  }

  /// Distributes `bytes` in equal chunks over as many channels as have enough work.
  void distribute(uint64_t bytes, uint64_t max_channels, uint64_t max_chunk) {
    const uint64_t granule = route_.protocol == Protocol::ll128 ? kLl128Granule : kChunkGranule;
    if (!route_.zero_copy()) max_chunk = std::min<uint64_t>(max_chunk, method_.max_chunk_bytes);
    max_chunk = std::max(granule, round_down(max_chunk, granule));
    const uint64_t smallest =
        route_.zero_copy() ? kSmallestZeroCopyChunkBytes : kSmallestChunkBytes;
    // A step that fits on the channels of its channel group uses only those.
    const uint64_t per_channel_group = std::max<uint64_t>(1, max_channels / route_.channel_groups);
    const uint64_t minimum =
        std::max<uint64_t>(1, ceil_div(selection_.limits.min_channels, route_.channel_groups));
    const uint64_t limit = bytes <= per_channel_group * max_chunk
                               ? std::max(per_channel_group, minimum)
                               : max_channels;
    const uint64_t channels =
        std::min({std::max(bytes / std::min(smallest, max_chunk), minimum), limit, max_channels});
    const uint64_t share = std::max<uint64_t>(1, ceil_div(bytes, channels));
    uint64_t iterations = ceil_div(share, max_chunk);
    if (route_.protocol == Protocol::simple && in_lockstep() && share > kSweepBytes)
      iterations = round_up(iterations, 2);  // see `Route::paired`
    route_.channels = static_cast<int>(std::min(channels * route_.channel_groups, max_channels));
    route_.chunk_bytes = static_cast<uint32_t>(round_up(ceil_div(share, iterations), granule));
  }

  const Method& method_;
  const SelectionKey& selection_;
  const Hardware& hardware_;
  int ranks_;
  int channels_;  ///< the most thread blocks that may wait for peers, since all must be resident
  Route route_;
};

}  // namespace

std::optional<Route> lay_out_on_node(const Method& method, const SelectionKey& selection) {
  NodeLayout layout(method, selection);
  return layout.works() ? std::optional(layout.route()) : std::nullopt;
}

}  // namespace gpucoll
