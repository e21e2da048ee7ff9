// A call's time is a fixed overhead, plus the time to fill the pipeline, plus the time on the
// busiest resource: a thread block, the GPU's memory, a link or a NIC. docs/internals/cost-model.md
// explains the constants. Times are in microseconds, and rates in MB/s, which is bytes per
// microsecond.

#include "core/tuning/cost.hpp"

#include <cmath>

#include "core/algorithms/doubling.hpp"

namespace gpucoll {
namespace {

struct CallCosts {
  double base;
  double per_rank;        ///< the agreement, for each rank of the node
  double per_kernel;      ///< for each kernel that the call starts on one GPU
  double per_block;       ///< for each thread block of those kernels
  double several_blocks;  ///< to detect which thread block finishes last
  double per_operand;     ///< for each operand that the executor interprets
  double barrier;         ///< an entry or exit barrier, without its hop
  double stream_query;  ///< for each kernel, if a query of the default stream replaces the barrier
  double per_delegate;  ///< the query and the binding for each rank whose steps are delegated
  double spill;         ///< to upload delegated steps that do not fit in the kernel's parameters
  double per_spilled_step;
};
constexpr CallCosts kCall = {10.1, 0.27, 1.11, 0.00407, 0.7, 0.144, 1.05, 1.12, 1, 3, 0.24};

/// What one thread block spends on a chunk, by protocol.
struct ChunkCosts {
  double base;
  double linked;  ///< extra, if the step waits for a peer or a peer waits for it
  double load_rate;
  double store_rate;
};
constexpr ChunkCosts kChunk[kProtocols] = {
    {0.688, 0.139, 1.09e5, 7.63e4}, {1.14, 0.186, 5.01e4, 3.85e4}, {1.3, 0.24, 3.13e4, 8.3e4}};
constexpr ChunkCosts kNvlsChunk = {0.688, 0.55, 1.09e5, 7.63e4};
constexpr ChunkCosts kZeroCopyChunk = {1.9, 0, 9.7e4, 7.41e4};
constexpr ChunkCosts kPipelinedChunk = {0.305, 0, 4.55e4, 5.89e4};
constexpr ChunkCosts kZeroCopyStatic = {0.2, 0, 9.7e4, 7.41e4};
constexpr ChunkCosts kLlRingChunk = {0.0523, 0.311, 2.88e4, 9.01e4};
constexpr double kLlDirectRate = 1.87e4;
constexpr double kLlDirectPhase = 0.763;  ///< for each phase of ll_direct after the first

struct MemoryCosts {
  double efficiency;            ///< the fraction of the peak rate that kernels reach
  double unordered_efficiency;  ///< that fraction beyond `cache_bytes`, if not pipelined
  double cache_bytes;
  double slot_cache_bytes;  ///< the slots that stay in the L2 cache beside the streaming buffers
  double slot_rate;         ///< of those slots
  double last_chunks;  ///< the fraction of an iteration that the pipelined schedule's tail costs
};
constexpr MemoryCosts kMemory = {0.844, 0.767, 1.81e7, 1.35e7, 4.6e6, 0.0539};

/// The latency of one hop between two GPUs, by protocol.
struct LinkCosts {
  double hop[kProtocols];

  /// Simple's hop is a fence, which waits for a round trip, and then a flag, as in LL.
  [[nodiscard]] double flag() const { return hop[static_cast<int>(Protocol::ll)]; }
  [[nodiscard]] double round_trip() const {
    return hop[static_cast<int>(Protocol::simple)] - flag();
  }
};
constexpr LinkCosts kSameGpu = {{1.04, 0, 0}};
constexpr LinkCosts kNvlink = {{3.4, 0.6, 1.9}};
constexpr LinkCosts kPcie = {{5.7, 1.0, 2.5}};

/// The bytes on the wire for each byte of data, by protocol.
constexpr double kWireBytes[kProtocols] = {1, 2, 128.0 / 120};
/// The loads that a thread block has in flight.
constexpr double kBytesInFlight = 64 * kKiB;
/// A link's rate with NVLS, as a fraction of its rate between GPUs.
constexpr double kSwitchEfficiency = 0.83;

struct NetworkCosts {
  double hop;
  double per_message;  ///< the CPU's time to send a chunk, or to receive one
};
constexpr NetworkCosts kTcp = {11, 14};
constexpr NetworkCosts kRdma = {5, 0.9};
/// The time that a NIC spends on a chunk's grant and signal.
constexpr double kRdmaGap = 0.1;
constexpr int kTcpThreads = 4;
constexpr double kTcpRate = 1660;  ///< for each thread
/// The time to wake the data workers, during which the calling thread does all their work.
constexpr double kWakeTime = 30;
/// The rate at which the CPU adds and strips LL's flags.
constexpr double kFlagRate = 500;
/// That rate on a speculative route, whose slots need no clearing.
constexpr double kSpeculativeFlagRate = 800;
/// Simple's fence, which makes a chunk visible to the CPU. LL's flags cost about as much at 1 KiB.
constexpr double kHostFence = 3;
/// A kernel's read of a network link's counter, which lies in host memory.
constexpr double kHostPoll = 1.55;

/// A smooth maximum, for two resources that slow each other down when both are near their limits.
double contend(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

double wire_time(double bytes, const Links& links) {
  return bytes / (links.nic_rate > 0 ? links.nic_rate : kTcpRate);
}

const LinkCosts& costs_of(const Links& links) {
  return links.ring_rate == Links::kNoLink ? kSameGpu : links.full_mesh ? kNvlink : kPcie;
}

double real(uint64_t number) { return static_cast<double>(number); }

class Model {
 public:
  Model(const Route& route, const SelectionKey& selection, std::span<const RankWork> works)
      : route_(route),
        selection_(selection),
        info_(info_of(route.algorithm)),
        works_(works),
        hardware_(selection.hardware),
        links_(hardware_.links),
        hops_(info_.hops(selection.shape())),
        protocol_(static_cast<int>(route.protocol)),
        network_(links_.nic_rate > 0 ? kRdma : kTcp),
        kernels_(hardware_.sharing.kernels_per_gpu(route.delegated())) {}

  [[nodiscard]] double time() const {
    const double longest_chunk = max_load(&Model::chunk_time);
    const double block = route_.delegated() ? std::max(gpu_total(&Model::block_time), longest_chunk)
                                            : max_rank(&Model::block_time);
    const double busy = std::max(block + stall_time(longest_chunk), max_rank(&Model::window_time));
    const double fill = path_time() + count_other_blocks() * longest_chunk;
    const double on_link = max_rank(&Model::link_time);
    const double on_nic = max_rank(&Model::nic_time);
    // While one channel's chunk makes its way round a ring of nodes, the others use the links.
    if (in_lockstep() && hops_.remote > 2)
      return start_time() + contend(fill + busy, std::max(contend(memory_time(), on_link), on_nic));
    return start_time() + fill +
           std::max(contend(contend(busy, memory_time()), on_link),
                    links_.nic_rate > 0 && on_nic > 0 ? contend(busy, on_nic) : on_nic);
  }

 private:
  using Measure = double (Model::*)(const RankWork&) const;

  [[nodiscard]] bool runs(KernelKind kernel) const { return route_.kernel == kernel; }

  [[nodiscard]] double max_rank(Measure measure) const {
    double result = 0;
    for (const RankWork& work : works_) result = std::max(result, (this->*measure)(work));
    return result;
  }

  [[nodiscard]] double max_load(double (Model::*measure)(const Load&) const) const {
    double result = 0;
    for (const RankWork& work : works_) {
      for (const auto& [load, steps] : work.loads)
        result = std::max(result, (this->*measure)(load));
    }
    return result;
  }

  /// The sum over the ranks of the busiest GPU.
  [[nodiscard]] double gpu_total(Measure measure) const {
    if (hardware_.sharing.ranks_per_gpu() == 1) return max_rank(measure);
    double sum = 0;
    for (const RankWork& work : works_) sum += (this->*measure)(work);
    return sum * hardware_.sharing.ranks_per_gpu() / real(works_.size());
  }

  [[nodiscard]] double start_time() const {
    // On a speculative route, the vote's rounds overlap with the data's hops.
    const int rounds = std::max(0, Doubling::count_hops(selection_.cluster->nodes()) -
                                       (route_.speculative ? hops_.remote : 0));
    const double agreement =
        kCall.base + kCall.per_rank * selection_.cluster->widest() + network_.hop * rounds;
    double time = (selection_.on_stream ? kStreamLaunchMicroseconds : agreement) +
                  kernels_ * (kCall.per_kernel + kCall.per_block * route_.channels);
    if (runs(KernelKind::ll_direct)) time += kLlDirectPhase * (hops_.local * route_.iterations - 1);
    if (route_.channels > 1 && !selection_.on_stream) time += kCall.several_blocks;
    if (runs(KernelKind::executor) || route_.pipelined())
      time += kCall.per_operand * std::ranges::max(works_, {}, &RankWork::operands).operands;
    if (route_.entry_barrier)
      return time + (route_.exit_barrier ? 2 : 1) * (kCall.barrier + local_hop(Protocol::ll));
    if (route_.delegated())
      return time + kCall.per_delegate * (hardware_.sharing.ranks_per_gpu() - 1) + spill_time();
    return route_.zero_copy() && selection_.may_use_entry_barrier()
               ? time + kCall.stream_query * kernels_
               : time;
  }

  [[nodiscard]] double steps(const RankWork& work) const { return work.steps; }
  [[nodiscard]] double body_bytes(const RankWork& work) const {
    return steps(work) * sizeof(BoundStep) + real(work.operands * sizeof(BoundOperand));
  }

  /// A spilled body rules out the static schedule, so every block walks through all of its steps.
  [[nodiscard]] double spill_time() const {
    if (gpu_total(&Model::body_bytes) <= sizeof(Program::body)) return 0;
    return kCall.spill + kCall.per_spilled_step * gpu_total(&Model::steps);
  }

  [[nodiscard]] double local_hop(Protocol protocol) const {
    return hardware_.sharing.hop_microseconds(costs_of(links_).hop[static_cast<int>(protocol)]);
  }

  /// The latency of one chunk's longest path, without the time in thread blocks.
  [[nodiscard]] double path_time() const {
    const double chunk = max_load(&Model::chunk_bytes);
    const double host_time = route_.protocol == Protocol::ll ? flag_time(chunk) : kHostFence;
    return hops_.local * local_hop(route_.protocol) + hops_.remote * (network_.hop + host_time) +
           std::max(0, hops_.remote - 1) * wire_time(chunk, links_);
  }

  [[nodiscard]] bool in_lockstep() const {
    return runs(KernelKind::ll_direct) || info_.in_lockstep(selection_.pattern);
  }

  /// In lockstep every chunk pays the latency of the whole path, and otherwise only the first does.
  /// If chunks are paired, each hop of one chunk overlaps with the copying of the other.
  [[nodiscard]] double stall_time(double longest_chunk) const {
    const double later = std::max(1.0, max_load(&Model::iterations)) - 1;
    if (route_.paired)
      return std::max(0.0, path_time() - hops_.local * longest_chunk) * std::floor(later / 2);
    return path_time() * later * (in_lockstep() ? 1 : hardware_.sharing.stalls_per_chunk());
  }

  /// A slot is busy while its chunk is written, published and read, and until the credit is back.
  /// So a FIFO carries at most `kFifoSlots` chunks in that time.
  [[nodiscard]] double window_time(const RankWork& work) const {
    const LinkCosts& link = costs_of(links_);
    double local = 0;
    double remote = 0;
    for (const auto& [load, steps] : work.loads) {
      const double chunks = steps * iterations(load);
      local += chunks * (load.out.local + load.out.signals) *
               (2 * chunk_time(load) + link.hop[protocol_] + link.flag());
      // The proxy has slots at both ends, and a sender's is busy until the receiver has the chunk.
      remote +=
          chunks * load.out.remote *
          (chunk_time(load) + kHostFence + 2 * network_.hop + wire_time(chunk_bytes(load), links_));
    }
    return std::max(local / std::max(1, work.local_peers), remote / std::max(1, work.net_links)) /
           kFifoSlots / route_.ring_count;
  }

  /// The steps on a chunk's path that the busiest thread block's time does not include.
  [[nodiscard]] int count_other_blocks() const {
    if (in_lockstep()) return 0;
    const bool sends_and_receives =
        selection_.pattern == Pattern::allreduce || is_exchange(selection_.pattern);
    return std::max(0, hops_.local + hops_.remote - (sends_and_receives ? 1 : 0));
  }

  [[nodiscard]] int width() const { return route_.channels / route_.ring_count; }
  [[nodiscard]] uint64_t chunks(const Load& load) const {
    return ceil_div(load.bytes, route_.chunk_bytes);
  }
  [[nodiscard]] double iterations(const Load& load) const {
    return real(ceil_div(chunks(load), width()));
  }

  [[nodiscard]] double chunk_bytes(const Load& load) const {
    return real(std::min<uint64_t>(load.bytes, route_.chunk_bytes));
  }

  [[nodiscard]] const ChunkCosts& chunk_costs() const {
    if (route_.pipelined()) return kPipelinedChunk;
    if (runs(KernelKind::zero_copy_static)) return kZeroCopyStatic;
    if (runs(KernelKind::ll_ring)) return kLlRingChunk;
    return route_.zero_copy()    ? kZeroCopyChunk
           : route_.multicasts() ? kNvlsChunk
                                 : kChunk[protocol_];
  }

  [[nodiscard]] double chunk_time(const Load& load) const {
    const Accesses& in = load.in;
    const Accesses& out = load.out;
    const double bytes = chunk_bytes(load);
    if (runs(KernelKind::ll_direct)) return bytes * (in.local + out.local) / kLlDirectRate;
    const ChunkCosts& costs = chunk_costs();
    const double moving =
        with_round_trips(bytes * (in.data() / costs.load_rate + out.data() / costs.store_rate),
                         bytes * (in.zero_copy + in.switched));
    // The scout polls for the next chunk while this one moves.
    return costs.base + (in.links() + out.links() > 0 ? costs.linked : 0) +
           std::max(moving, in.remote > 0 ? kHostPoll : 0);
  }

  /// Stores across a link are posted, but each batch of loads waits for a round trip. A warp waits
  /// only for its own loads, so all trips but the first overlap with the block's other work.
  [[nodiscard]] double with_round_trips(double moving, double read_bytes) const {
    if (links_.ring_rate == Links::kNoLink || read_bytes == 0) return moving;
    const double trip = costs_of(links_).round_trip();
    const double batches =
        std::ceil(read_bytes / (route_.pipelined() ? kPipelinedChunkBytes : kBytesInFlight));
    return trip + std::max(moving, trip * (batches - 1));
  }

  [[nodiscard]] double block_time(const RankWork& work) const {
    if (route_.zero_copy()) return zero_copy_block_time(work);
    // Steps that fit on their channel group's own channels run side by side.
    const uint64_t channel_group_width = std::max(1, route_.channels / route_.channel_groups);
    std::vector<double> channel_groups(route_.channel_groups);
    double on_all_channels = 0;
    for (const auto& [load, steps] : work.loads) {
      const bool apart = route_.ring_count > 1 || chunks(load) <= channel_group_width;
      (apart ? channel_groups[load.channel_group % route_.channel_groups] : on_all_channels) +=
          steps * iterations(load) * chunk_time(load);
    }
    return on_all_channels + std::ranges::max(channel_groups);
  }

  /// The chunks of all steps are dealt to the thread blocks round-robin.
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

  /// The bytes that all thread blocks on a GPU access in one iteration.
  [[nodiscard]] double iteration_bytes(const RankWork& work) const {
    int accesses = 0;
    for (const auto& [load, steps] : work.loads)
      accesses = std::max(accesses, load.in.data() + load.out.data());
    return real(route_.chunk_bytes) * accesses *
           std::min(hardware_.gpu_channels, route_.channels * kernels_);
  }

  [[nodiscard]] double memory_time() const {
    const double bytes = gpu_total(&Model::buffer_bytes);
    const double unordered = route_.pipelined() ? 0 : std::max(0.0, bytes - kMemory.cache_bytes);
    const double lost =
        route_.pipelined() ? kMemory.last_chunks * max_rank(&Model::iteration_bytes) : 0;
    return ((bytes - unordered + lost) / kMemory.efficiency +
            unordered / kMemory.unordered_efficiency) /
               hardware_.memory_rate +
           gpu_total(&Model::slot_bytes) * slot_time();
  }

  /// The time for each byte of a slot, which depends on how much of all slots fits the L2 cache.
  [[nodiscard]] double slot_time() const {
    const int fifos = route_.multicasts()
                          ? count_nvls_areas(selection_.pattern, *selection_.cluster)
                          : count_ports(route_.algorithm, selection_.cluster->widest());
    const double slots = std::min<double>(kFifoSlots, max_load(&Model::iterations));
    const double in_use =
        slots * fifos * route_.channels * kernels_ * route_.chunk_bytes * kWireBytes[protocol_];
    const double missed = std::max(0.0, 1 - kMemory.slot_cache_bytes / std::max(1.0, in_use));
    return (1 - missed) / kMemory.slot_rate + missed / kMemory.efficiency / hardware_.memory_rate;
  }

  [[nodiscard]] double link_time(const RankWork& work) const {
    if (links_.ring_rate == Links::kNoLink) return 0;
    Traffic bytes{work.zero_copy.in + work.switched.in / kSwitchEfficiency,
                  work.zero_copy.out + work.switched.out / kSwitchEfficiency};
    for (const auto& [load, steps] : work.loads) {
      bytes.in += steps * real(load.bytes) * load.in.local * kWireBytes[protocol_];
      bytes.out += steps * real(load.bytes) * load.out.local * kWireBytes[protocol_];
    }
    using enum AlgorithmInfo::Graph;
    const int peers = info_.graph == tree ? std::max(1, work.local_peers) : kMaxRanks;
    const double rate = info_.graph == ring
                            ? links_.ring_rate
                            : std::min<double>(links_.mesh_rate, real(links_.ring_rate) * peers);
    return std::max(bytes.in, bytes.out) / rate;
  }

  [[nodiscard]] double flag_time(double bytes) const {
    return route_.protocol == Protocol::ll
               ? bytes / (route_.speculative ? kSpeculativeFlagRate : kFlagRate)
               : 0;
  }

  [[nodiscard]] double nic_time(const RankWork& work) const {
    return (links_.nic_rate > 0 ? rdma_time(work) : tcp_time(work)) -
           network_.per_message;  // The first message's cost is part of its hop.
  }

  /// The NIC moves the bytes while one thread serves the chunks of both directions.
  [[nodiscard]] double rdma_time(const RankWork& work) const {
    Traffic wire;
    double proxy = 0;
    for (const auto& [load, steps] : work.loads) {
      const double bytes = real(load.bytes);
      const double messages = real(chunks(load));
      const double each = steps * (wire_time(bytes, links_) + messages * kRdmaGap);
      wire.in += each * load.in.remote;
      wire.out += each * load.out.remote;
      proxy += steps * (load.in.remote + load.out.remote) *
               (flag_time(bytes) + messages * network_.per_message);
    }
    return contend(std::max(wire.in, wire.out), proxy);
  }

  [[nodiscard]] double tcp_time(const RankWork& work) const {
    Traffic time;
    for (const auto& [load, steps] : work.loads) {
      const double bytes = real(load.bytes);
      const double each = steps * (wire_time(bytes, links_) + flag_time(bytes) +
                                   real(chunks(load)) * network_.per_message);
      time.in += each * load.in.remote;
      time.out += each * load.out.remote;
    }
    const double all = std::max(time.in, time.out);
    const double alone = std::min(all, kWakeTime);
    return alone + (all - alone) / std::min(kTcpThreads, route_.channels);
  }

  const Route& route_;
  const SelectionKey& selection_;
  const AlgorithmInfo& info_;
  std::span<const RankWork> works_;
  const Hardware& hardware_;
  const Links& links_;
  Hops hops_;
  int protocol_;
  const NetworkCosts& network_;
  int kernels_;  ///< the call's kernels on one GPU
};

}  // namespace

double estimate(const Route& route, const SelectionKey& selection,
                std::span<const RankWork> works) {
  return Model(route, selection, works).time();
}

int channels_to_fill(const Links& links) {
  constexpr double kMargin = 1.5;
  // Short messages gain from this many blocks, whatever the rate.
  const int fewest = links.full_mesh ? 32 : 16;
  // The slowest step of a ring has two sources and two destinations.
  const ChunkCosts& costs = kChunk[static_cast<int>(Protocol::simple)];
  const double needed = kMargin * std::max(links.ring_rate, links.mesh_rate) * 2 *
                        (1 / costs.load_rate + 1 / costs.store_rate);
  return static_cast<int>(
      std::clamp<uint64_t>(round_up(std::ceil(needed), 16), fewest, kMaxChannels));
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
                        : chunks * network.per_message + wire_time(bytes, links);
    const double local_hop =
        hardware.sharing.hop_microseconds(costs_of(links).hop[static_cast<int>(Protocol::simple)],
                                          std::ceil(chunks / message.channels / kFifoSlots));
    hop = std::max(hop, message.remote ? network.hop + kHostFence : local_hop);
  }
  return kStreamLaunchMicroseconds + hardware.sharing.ranks_per_gpu() * kCall.per_kernel + hop +
         std::max({block, wires[0][0], wires[0][1], wires[1][0], wires[1][1]});
}

}  // namespace gpucoll
