// A program: a plan bound to addresses and links. It is the one parameter of a kernel.
#pragma once

#include "kernels/program/nvls_buffer.hpp"

namespace gpucoll {

enum class Protocol : uint8_t { simple, ll, ll128 };
inline constexpr int kProtocols = 3;

/// Which code in kernels/executor/ runs a program, and so how the program's body is laid out.
enum class KernelKind : uint8_t {
  executor,             ///< interprets any plan
  ll_direct,            ///< a small one-shot or two-shot plan
  ll_ring,              ///< a small ring plan
  zero_copy_static,     ///< a short zero-copy plan without barriers
  zero_copy_pipelined,  ///< a long zero-copy plan, whose unaligned ends the executor runs
  sendrecv,             ///< point-to-point messages
};

inline constexpr uint32_t kFifoSlots = 4;
inline constexpr int kMaxThreads = 512;
inline constexpr int kWarpThreads = 32;
/// What the workers of a block with specialized warps move when each has four packs. A Simple chunk
/// that is a multiple of this keeps all of them busy to its end.
inline constexpr uint32_t kSweepBytes = 4 * sizeof(Pack) * (kMaxThreads - 2 * kWarpThreads);
inline constexpr int kMaxStepOperands = 2 * kMaxRanks + 8;  // a node's ranks, and a few beyond
/// Memory is slower if each block keeps either more or less than this in flight.
inline constexpr uint32_t kPipelinedChunkBytes = 32 * kKiB;

/// Slot sizes of the two flag-carrying protocols, and the payload that fits in them.
inline constexpr uint32_t kLlSlotBytes = 16 * kKiB;
inline constexpr uint32_t kLlChunkBytes = kLlSlotBytes / 2;
inline constexpr uint32_t kLl128SlotBytes = 32 * kKiB;
inline constexpr uint32_t kLl128ChunkBytes = kLl128SlotBytes / 128 * 120;

/// The slots of one direction of a link.
constexpr uint64_t fifo_bytes(uint64_t channels, uint64_t slot_bytes) {
  return kFifoSlots * channels * slot_bytes;
}

/// One end of one channel of a link. All counters start at zero, only grow, and outlive launches.
struct ChannelEnd {
  // Written by the peer.
  alignas(64) uint64_t published;  ///< Simple chunks that the peer has put in this end's FIFO
  uint64_t arrivals;               ///< barriers that the peer has arrived at
  uint64_t freed[kProtocols];      ///< chunks from this end that the peer has consumed

  // Private to this end.
  alignas(64) uint64_t barriers;  ///< barriers that this end has arrived at
  uint64_t sent[kProtocols];
  uint64_t received[kProtocols];
};

/// Memory to write and memory to poll: all that the executor knows of a transport.
struct Link {
  ChannelEnd* local;   ///< an array, by channel
  ChannelEnd* remote;  ///< the peer's `local`
  std::byte* inbound;  ///< slots, by channel, in this rank's memory
  std::byte* outbound;
};

struct BoundStep {
  uint64_t bytes;
  uint32_t first_operand : 24;
  uint32_t scaled : 8;  ///< see `kScalesNothing`
  uint8_t sources;
  uint8_t destinations;
  uint8_t lag;
  uint8_t shift;  ///< the channel that takes the step's first chunk
};

/// How many ranks each source of a step is the mean of. A program has only the entries in use.
struct Weights {
  float total;
  uint32_t dither;  ///< for a short float: the threshold to round by, or zero for the nearest
  uint32_t sources;
  float ranks[kMaxStepOperands];
};

/// One of the following. A step's signals are its first sources and its last destinations.
/// - The index of a link, for its FIFO, or that index plus `kFirstSignal`, for a signal on it.
/// - The number of an area, plus `kFirstOwnArea` or `kFirstMulticastArea`, for the area's next
/// slot.
/// - An address, plus `kBoundMulticast` if it is a multicast address.
using BoundOperand = uintptr_t;
inline constexpr BoundOperand kFirstSignal = kMaxLinks;
inline constexpr BoundOperand kFirstOwnArea = kFirstSignal + kMaxLinks;
inline constexpr BoundOperand kFirstMulticastArea = kFirstOwnArea + kMaxAreas;
inline constexpr BoundOperand kFirstAddress = kFirstMulticastArea + kMaxAreas;
inline constexpr BoundOperand kBoundMulticast = BoundOperand{1} << 63;

GPUCOLL_ANYWHERE constexpr bool is_signal(BoundOperand operand) {
  return operand >= kFirstSignal && operand < kFirstOwnArea;
}

GPUCOLL_ANYWHERE constexpr bool is_multicast(BoundOperand operand) {
  return (operand >= kFirstMulticastArea && operand < kFirstAddress) || operand >= kBoundMulticast;
}

/// How many slots of each area a block has written, and how many it has read, in this call.
struct NvlsSlotCounts {
  uint8_t taken[kMaxAreas][2];
};

/// For the ll_direct kernel: all that this rank exchanges with one peer, or with itself.
struct PeerWork {
  Link link;
  const std::byte* from;
  std::byte* into;  ///< null if an earlier peer's entry reduces what this one receives
  uint32_t sent_bytes;
  uint32_t received_bytes;
  uint32_t reduces;  ///< how many peers, from this one on, are reduced to `into`

  [[nodiscard]] GPUCOLL_INLINE bool is_own() const { return link.local == nullptr; }
};

inline constexpr int kMaxDirectRanks = 16;
/// The most packs that an ll_direct block receives at once, from all peers together.
inline constexpr uint32_t kLlDirectPacks = 1024;

/// For the ll_ring kernel: what is received is reduced with `from`, then sent and stored.
struct RingStep {
  const std::byte* from;  ///< either address may be null
  std::byte* into;
  uint32_t bytes;
  bool receives;
  bool sends;
};

struct RingWork {
  static constexpr uint32_t kMaxSteps = 46;

  Link previous;
  Link next;
  RingStep steps[kMaxSteps];
};

/// For the sendrecv kernel: the messages in one direction between this rank and one peer.
struct PeerQueue {
  Link link;
  uint32_t first_message;
  uint32_t end_message;
  uint32_t slot_bytes;
  uint16_t channels;
  bool sends;
};

struct Message {
  std::byte* address;
  uint64_t bytes;
};

/// Where a block stopped when its spin timeout expired, so that the next launch can resume there.
struct Cursor {
  enum class Phase : uint32_t { enter, await_entry, steps, await_exit, done };

  Phase phase;
  uint32_t iteration;
  uint32_t step;
};

/// Device memory that the blocks of a launch share, and that a resumed launch reads.
struct LaunchState {
  static constexpr uint32_t kYielded = 1U << 16;

  uint32_t exited;   ///< each block adds 1 as it exits, and `kYielded` more if it is unfinished
  uint32_t claimed;  ///< pipelined chunks that blocks have claimed, beyond the first two of each
  Cursor cursors[kMaxChannels];
  NvlsSlotCounts nvls_slots[kMaxChannels];
};

/// Host memory through which a launch and the CPU signal to each other.
struct HostFlags {
  /// Twice the number of the last launch that has ended, plus one if all its blocks had finished.
  uint32_t status;
  alignas(64) uint32_t abort;
  /// Twice the number of the last gated launch that the host has decided, plus one if it may run.
  uint32_t gate;
  /// The job that the proxy thread must start for the next kernel. That thread clears it.
  alignas(64) uint32_t proxy_job;
};

struct alignas(16) Program {
  static constexpr size_t kInlinePacks = 74;

  const Pack* spilled_body;
  NvlsHandle nvls;
  uint32_t body_packs;
  uint32_t steps;      ///< the body's `BoundStep`s, `PeerWork`s, `RingStep`s or `PeerQueue`s
  uint32_t pipelined;  ///< how many steps, at the end, are for `PipelinedZeroCopy`
  uint16_t links;
  KernelKind kernel;

  uint32_t rounds;  ///< iterations: in each, a block moves at most one chunk of each step
  uint32_t chunk_bytes;
  uint32_t slot_bytes;
  uint32_t spin_timeout_ns;  ///< a block that waits longer for a peer saves a cursor and exits
  uint16_t channels;
  uint16_t width;  ///< the channels that one step runs on
  uint16_t threads;
  uint8_t cluster_size;  ///< blocks in a thread block cluster
  uint8_t nvls_areas;
  Reducer reducer;
  uint8_t scaled;        ///< as in a step (see `kScalesNothing`), but 0 premultiplies each input
  bool two_shots;        ///< ll_direct sends each reduced slice back, and stores what it then gets
  bool wide_accumulate;  ///< the program scales, or its reducer widens
  Protocol protocol;
  bool entry_barrier;  ///< no memory of a peer is touched until that peer's kernel has started
  bool exit_barrier;   ///< the kernel does not end until its peers' kernels have finished
  /// The kernel waits for `HostFlags::gate`, so that its launch can overlap the ranks' agreement.
  bool gated;
  bool flush_system;  ///< some of the results lie outside this GPU's own memory
  bool prefetches;
  /// The plan has Simple FIFOs or signals, so the first warp only scouts, and the last publishes.
  bool specializes_warps;
  bool paired;  ///< see `Route::paired`
  Scale scale;

  // Set by the launcher.
  bool resume;
  bool unattended;  ///< the host will not resume the kernel, so only an abort ends a wait
  uint32_t launch;
  LaunchState* launch_state;
  HostFlags* host_flags;

  /// By `kernel`: `PeerWork`s; a `RingWork`; `PeerQueue`s, then `Message`s; or else `Link`s, then
  /// `BoundStep`s, then `BoundOperand`s. A body that does not fit here lies at `spilled_body`.
  Pack body[kInlinePacks];

  void clear() { steps = pipelined = links = 0; }
  [[nodiscard]] bool has_work() const { return steps + links > 0; }
};

/// The offset of a channel's chunk of a step in one iteration. At or past the step's end if none.
GPUCOLL_ANYWHERE inline uint64_t chunk_offset(const Program& program, const BoundStep& step,
                                              uint32_t channel, uint32_t round) {
  const uint32_t index = channel + (channel < step.shift ? program.channels : 0) - step.shift;
  if (round < step.lag || index >= program.width) return step.bytes;
  return (uint64_t{round - step.lag} * program.width + index) * program.chunk_bytes;
}

/// Part of a spilled body. It travels as a kernel parameter, because a CUDA graph copies those.
struct UploadArgs {
  static constexpr uint32_t kPacks = 248;

  Pack packs[kPacks];
  Pack* to;
};

static_assert(kMaxDirectRanks * sizeof(PeerWork) <= sizeof(Program::body));
static_assert(sizeof(RingWork) <= sizeof(Program::body));

}  // namespace gpucoll
