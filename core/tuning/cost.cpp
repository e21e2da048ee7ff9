// A call takes a fixed time, the time to fill its pipeline, and that of its scarcest resource: the
// busiest block, the GPU's memory, a link or a NIC. docs/tuning.md says where the constants come
// from. Times are in microseconds, and rates in MB/s, which is bytes per microsecond.

#include "core/tuning/cost.hpp"

#include <cmath>

#include "core/algorithms/doubling.hpp"

namespace gpucoll {
namespace {

struct CallCosts {
  double base;
  double per_rank;        ///< of the node, to agree
  double per_kernel;      ///< of those that start on one GPU together
  double per_block;       ///< of those kernels
  double several_blocks;  ///< to find out which is the last
  double per_operand;     ///< of a plan that the executor interprets
  double entry;
  double stream_query;  ///< for each of those kernels, in place of a greeting
  double per_delegate;  ///< a rank whose steps another runs: its query, and the binding
  double spill;         ///< to upload a delegate's body that is too long for a program
  double per_spilled_step;
};
constexpr CallCosts kCall = {10.1, 0.27, 1.11, 0.00407, 0.7, 0.144, 1.05, 1.12, 1, 3, 0.24};

/// What one block spends on a chunk, by protocol.
struct ChunkCosts {
  double base;
  double linked;  ///< more, if a peer waits for it or it for a peer
  double load_rate;
  double store_rate;
};
constexpr ChunkCosts kChunk[kProtocols] = {
    {1.9, 0.0131, 9.7e4, 7.41e4}, {1.12, 0.311, 4.41e4, 5.43e4}, {1.19, 0.317, 4.45e4, 6.44e4}};
constexpr ChunkCosts kPipelinedChunk = {0.305, 0, 4.55e4, 5.89e4};
constexpr ChunkCosts kZeroCopyStatic = {0.2, 0, 9.7e4, 7.41e4};
constexpr ChunkCosts kHandoff = {0.45, 0.311, 4.41e4, 5.43e4};
constexpr double kLlDirectRate = 2.2e4;
constexpr double kShot = 1;  ///< each but the first

struct MemoryCosts {
  double efficiency;            ///< its share of the peak rate
  double unordered_efficiency;  ///< beyond `cache_bytes`, where blocks do not claim their chunks
  double cache_bytes;
  double slot_rate;
  double last_chunks;  ///< the share of a round of claimed chunks that is lost at the end
};
constexpr MemoryCosts kMemory = {0.844, 0.767, 1.81e7, 3.22e6, 0.0539};

// Between GPUs, by protocol.
constexpr double kLinkHop[kProtocols] = {3.4, 0.6, 1.9};
constexpr double kWireBytes[kProtocols] = {1, 2, 128.0 / 120};
/// What one block keeps in flight, over the time of a round trip.
constexpr double kBlockLinkRate = 2e4;
/// What a link carries to and from a switch that reduces, over what it carries between GPUs.
constexpr double kSwitchEfficiency = 0.83;
/// From one process's kernel to another's, where they take turns on a GPU.
constexpr double kTimeSlice = 2250;

struct NetworkCosts {
  double hop;
  double per_message;
  int threads;
};
constexpr NetworkCosts kTcp = {11, 14, 4};
constexpr NetworkCosts kRdma = {5, 0.5, 1};
constexpr double kTcpRate = 1660;  ///< for each thread
/// Until the other threads are awake, the caller does all their work.
constexpr double kWakeTime = 30;
/// At which the CPU adds and strips LL's flags.
constexpr double kFlagRate = 500;
/// What Simple pays in their place, for the CPU to see a chunk. The two are level at 1 KiB.
constexpr double kHostFence = 3;

/// The time of two things at once, which slow each other down when both are near their limits.
double contend(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

double real(uint64_t number) { return static_cast<double>(number); }

class Model {
 public:
  Model(const Route& route, const SelectionKey& selection, std::span<const RankWork> works)
      : route_(route),
        selection_(selection),
        works_(works),
        hardware_(selection.hardware),
        links_(hardware_.links),
        hops_(count_hops(route.algorithm, selection.pattern, *selection.cluster)),
        protocol_(static_cast<int>(route.protocol)),
        network_(links_.nic_rate > 0 ? kRdma : kTcp),
        kernels_(route.delegated() ? 1 : hardware_.sharers) {}

  [[nodiscard]] double time() const {
    const double longest_chunk = limit(&Model::longest_chunk_time);
    const double block = route_.delegated() ? std::max(on_gpu(&Model::block_time), longest_chunk)
                                            : limit(&Model::block_time);
    // In a ring or a burst each step waits for the one before it, in every round. So does a full
    // FIFO whose reader is not running. Otherwise only the first chunk feels the hops.
    const double stalls_per_round = in_lockstep() || runs(KernelKind::ll_direct) ? 1
                                    : hardware_.time_sliced                      ? 1.0 / kFifoSlots
                                                                                 : 0;
    const double stalls = way_time() * stalls_per_round * (limit(&Model::rounds) - 1);
    const double fill = way_time() + count_other_blocks() * longest_chunk;
    return start_time() + fill +
           std::max({contend(block + stalls, memory_time()), limit(&Model::link_time),
                     limit(&Model::nic_time)});
  }

 private:
  using Measure = double (Model::*)(const RankWork&) const;

  [[nodiscard]] bool runs(KernelKind kernel) const { return route_.kernel == kernel; }

  [[nodiscard]] double limit(Measure measure) const {
    double result = 0;
    for (const RankWork& work : works_) result = std::max(result, (this->*measure)(work));
    return result;
  }

  /// For the ranks of the busiest GPU together.
  [[nodiscard]] double on_gpu(Measure measure) const {
    if (hardware_.sharers == 1) return limit(measure);
    double sum = 0;
    for (const RankWork& work : works_) sum += (this->*measure)(work);
    return sum * hardware_.sharers / real(works_.size());
  }

  [[nodiscard]] double start_time() const {
    const double agreement = kCall.base + kCall.per_rank * selection_.cluster->widest() +
                             network_.hop * Doubling::count_hops(selection_.cluster->nodes());
    double time = (selection_.on_stream ? kStreamLaunchMicroseconds : agreement) +
                  kernels_ * (kCall.per_kernel + kCall.per_block * route_.channels);
    if (runs(KernelKind::ll_direct)) time += kShot * (hops_.local * route_.iterations - 1);
    if (route_.channels > 1 && !selection_.on_stream) time += kCall.several_blocks;
    if (runs(KernelKind::executor) || route_.pipelined())
      time += kCall.per_operand * std::ranges::max(works_, {}, &RankWork::operands).operands;
    if (route_.entry_barrier)
      return time + (route_.exit_barrier ? 2 : 1) * (kCall.entry + local_hop(Protocol::ll));
    if (route_.delegated())
      return time + kCall.per_delegate * (hardware_.sharers - 1) + spill_time();
    return route_.zero_copy() && selection_.may_use_entry_barrier()
               ? time + kCall.stream_query * kernels_
               : time;
  }

  [[nodiscard]] double steps(const RankWork& work) const {
    double all = 0;
    for (const auto& [load, count] : work.loads) all += count;
    return all;
  }

  [[nodiscard]] double body_bytes(const RankWork& work) const {
    return steps(work) * sizeof(BoundStep) + real(work.operands * sizeof(BoundOperand));
  }

  /// A spilled body rules out the static schedule, so every block walks through all of its steps.
  [[nodiscard]] double spill_time() const {
    if (on_gpu(&Model::body_bytes) <= sizeof(Program::body)) return 0;
    return kCall.spill + kCall.per_spilled_step * on_gpu(&Model::steps);
  }

  [[nodiscard]] double local_hop(Protocol protocol) const {
    if (hardware_.time_sliced) return kTimeSlice;
    return links_.ring_rate == Links::kNoLink ? 0 : kLinkHop[static_cast<int>(protocol)];
  }

  /// For one chunk's longest way, without the blocks' own time.
  [[nodiscard]] double way_time() const {
    const double chunk = limit(&Model::longest_chunk_bytes);
    const double handing_over = route_.protocol == Protocol::ll ? flag_time(chunk) : kHostFence;
    return hops_.local * local_hop(route_.protocol) + hops_.remote * (network_.hop + handing_over) +
           std::max(0, hops_.remote - 1) * wire_time(chunk);
  }

  [[nodiscard]] bool in_lockstep() const {
    const bool shares = has_shares(selection_.pattern);
    switch (route_.algorithm) {
      case Algorithm::ring:
      case Algorithm::rings:
      case Algorithm::hierarchical: return shares || selection_.pattern == Pattern::allreduce;
      default: return shares && route_.algorithm == Algorithm::nvls_tree;
    }
  }

  /// The steps on a chunk's way that are not in the busiest block's own time.
  [[nodiscard]] int count_other_blocks() const {
    if (in_lockstep() || runs(KernelKind::ll_direct)) return 0;
    const bool sends_and_receives =
        selection_.pattern == Pattern::allreduce || is_exchange(selection_.pattern);
    return std::max(0, hops_.local + hops_.remote - (sends_and_receives ? 1 : 0));
  }

  [[nodiscard]] int width() const { return route_.channels / route_.ring_count; }
  [[nodiscard]] uint64_t chunks(const Load& load) const {
    return ceil_div(load.bytes, route_.chunk_bytes);
  }
  [[nodiscard]] double rounds_of(const Load& load) const {
    return real(ceil_div(chunks(load), width()));
  }

  [[nodiscard]] double chunk_bytes(const Load& load) const {
    return real(std::min<uint64_t>(load.bytes, route_.chunk_bytes));
  }

  [[nodiscard]] double longest_chunk_bytes(const RankWork& work) const {
    double longest = 0;
    for (const auto& [load, steps] : work.loads) longest = std::max(longest, chunk_bytes(load));
    return longest;
  }

  [[nodiscard]] double chunk_time(const Load& load) const {
    const Accesses& in = load.in;
    const Accesses& out = load.out;
    const double bytes = chunk_bytes(load);
    if (runs(KernelKind::ll_direct)) return bytes * (in.local + out.local) / kLlDirectRate;
    const ChunkCosts& costs = route_.pipelined()                   ? kPipelinedChunk
                              : runs(KernelKind::zero_copy_static) ? kZeroCopyStatic
                              : runs(KernelKind::ll_ring)          ? kHandoff
                                                                   : kChunk[protocol_];
    return costs.base + (in.links() + out.links() > 0 ? costs.linked : 0) +
           bytes * (in.data() / costs.load_rate + out.data() / costs.store_rate);
  }

  [[nodiscard]] double longest_chunk_time(const RankWork& work) const {
    double longest = 0;
    for (const auto& [load, steps] : work.loads) longest = std::max(longest, chunk_time(load));
    return longest;
  }

  [[nodiscard]] double rounds(const RankWork& work) const {
    double longest = 1;
    for (const auto& [load, steps] : work.loads) longest = std::max(longest, rounds_of(load));
    return longest;
  }

  [[nodiscard]] double block_time(const RankWork& work) const {
    if (route_.zero_copy()) return zero_copy_block_time(work);
    // Steps that fit on their channel group's own channels run side by side.
    const uint64_t channel_group_width = std::max(1, route_.channels / route_.channel_groups);
    std::vector<double> channel_groups(route_.channel_groups);
    double everywhere = 0;
    for (const auto& [load, steps] : work.loads) {
      const bool apart = route_.ring_count > 1 || chunks(load) <= channel_group_width;
      (apart ? channel_groups[load.channel_group % route_.channel_groups] : everywhere) +=
          steps * rounds_of(load) * chunk_time(load);
    }
    return everywhere + std::ranges::max(channel_groups);
  }

  /// The chunks of all steps go round the blocks.
  [[nodiscard]] double zero_copy_block_time(const RankWork& work) const {
    double time = 0;
    double all = 0;
    for (const auto& [load, steps] : work.loads) {
      all += steps * real(chunks(load));
      time += steps * real(chunks(load)) * chunk_time(load);
    }
    if (route_.delegated() || all == 0) return time / width();
    return time / all *
           (route_.pipelined() ? std::max(1.0, all / width()) : std::ceil(all / width()));
  }

  [[nodiscard]] double buffer_bytes(const RankWork& work) const {
    double bytes = 0;
    for (const auto& [load, steps] : work.loads) {
      const int accesses = load.in.own + load.in.zero_copy + load.out.own + load.out.zero_copy;
      bytes += steps * real(load.bytes) * accesses;
    }
    return bytes;
  }

  [[nodiscard]] double slot_bytes(const RankWork& work) const {
    double bytes = work.switched.in + work.switched.out;
    for (const auto& [load, steps] : work.loads) {
      bytes += steps * real(load.bytes) * (load.in.local + load.out.local) * kWireBytes[protocol_];
    }
    return bytes;
  }

  /// Of all blocks' chunks together.
  [[nodiscard]] double round_bytes(const RankWork& work) const {
    int accesses = 0;
    for (const auto& [load, steps] : work.loads)
      accesses = std::max(accesses, load.in.data() + load.out.data());
    return real(route_.chunk_bytes) * accesses *
           std::min(hardware_.gpu_channels, route_.channels * kernels_);
  }

  [[nodiscard]] double memory_time() const {
    const double bytes = on_gpu(&Model::buffer_bytes);
    const double unordered = route_.pipelined() ? 0 : std::max(0.0, bytes - kMemory.cache_bytes);
    const double lost = route_.pipelined() ? kMemory.last_chunks * limit(&Model::round_bytes) : 0;
    return ((bytes - unordered + lost) / kMemory.efficiency +
            unordered / kMemory.unordered_efficiency) /
               hardware_.memory_rate +
           on_gpu(&Model::slot_bytes) / kMemory.slot_rate;
  }

  [[nodiscard]] double link_time(const RankWork& work) const {
    if (links_.ring_rate == Links::kNoLink) return 0;
    Traffic bytes{work.zero_copy.in + work.switched.in / kSwitchEfficiency,
                  work.zero_copy.out + work.switched.out / kSwitchEfficiency};
    for (const auto& [load, steps] : work.loads) {
      bytes.in += steps * real(load.bytes) * load.in.local * kWireBytes[protocol_];
      bytes.out += steps * real(load.bytes) * load.out.local * kWireBytes[protocol_];
    }
    const bool in_ring =
        route_.algorithm == Algorithm::ring || route_.algorithm == Algorithm::rings;
    const int peers =
        route_.algorithm == Algorithm::tree ? std::max(1, work.local_peers) : kMaxRanks;
    const double rate = in_ring
                            ? links_.ring_rate
                            : std::min<double>(links_.mesh_rate, real(links_.ring_rate) * peers);
    return std::max(bytes.in, bytes.out) / std::min(rate, kBlockLinkRate * route_.channels);
  }

  [[nodiscard]] double flag_time(double bytes) const {
    return route_.protocol == Protocol::ll ? bytes / kFlagRate : 0;
  }

  [[nodiscard]] double wire_time(double bytes) const {
    return bytes / (links_.nic_rate > 0 ? links_.nic_rate : kTcpRate);
  }

  [[nodiscard]] double nic_time(const RankWork& work) const {
    Traffic time;
    for (const auto& [load, steps] : work.loads) {
      const double bytes = real(load.bytes);
      const double each =
          steps * (wire_time(bytes) + flag_time(bytes) + real(chunks(load)) * network_.per_message);
      time.in += each * load.in.remote;
      time.out += each * load.out.remote;
    }
    const double all = std::max(time.in, time.out);
    const double alone = std::min(all, kWakeTime);
    // The first message's cost is part of its hop.
    return alone + (all - alone) / std::min(network_.threads, route_.channels) -
           network_.per_message;
  }

  const Route& route_;
  const SelectionKey& selection_;
  std::span<const RankWork> works_;
  const Hardware& hardware_;
  const Links& links_;
  Hops hops_;
  int protocol_;
  const NetworkCosts& network_;
  int kernels_;  ///< that run on one GPU
};

}  // namespace

double estimate(const Route& route, const SelectionKey& selection,
                std::span<const RankWork> works) {
  return Model(route, selection, works).time();
}

double estimate_sendrecv(std::span<const MessageCost> messages, const Hardware& hardware) {
  const Links& links = hardware.links;
  const ChunkCosts& costs = kChunk[static_cast<int>(Protocol::simple)];
  const NetworkCosts& network = links.nic_rate > 0 ? kRdma : kTcp;
  double block = 0;
  double hop = 0;
  double wires[2][2] = {};
  for (const MessageCost& message : messages) {
    const double bytes = real(message.bytes);
    const double chunks = real(ceil_div(message.bytes, message.slot_bytes));
    block += std::ceil(chunks / message.channels) *
             (costs.base + bytes / chunks * (1 / costs.load_rate + 1 / costs.store_rate));
    wires[message.remote ? 1 : 0][message.sent ? 1 : 0] +=
        !message.remote ? bytes / links.mesh_rate
                        : chunks * network.per_message +
                              bytes / (links.nic_rate > 0 ? links.nic_rate : kTcpRate);
    const double local_hop = hardware.time_sliced
                                 ? kTimeSlice * std::ceil(chunks / message.channels / kFifoSlots)
                             : links.mesh_rate == Links::kNoLink ? 0
                                                                 : kLinkHop[0];
    hop = std::max(hop, message.remote ? network.hop + kHostFence : local_hop);
  }
  return kStreamLaunchMicroseconds + hardware.sharers * kCall.per_kernel + hop +
         std::max({block, wires[0][0], wires[0][1], wires[1][0], wires[1][1]});
}

}  // namespace gpucoll
