// The control segment: the shared memory in which one process tells the others on its node what it
// is doing. It starts out zero. Only its owner writes to it, unless a field says otherwise.
#pragma once

#include "core/control/invitations.hpp"
#include "core/control/profile_table.hpp"
#include "core/control/vote.hpp"
#include "transports/node_links.hpp"
#include "transports/nvls/group.hpp"
#include "transports/p2p/peer_access.hpp"
#include "transports/topology/topology.hpp"
#include "util/hash.hpp"

namespace gpucoll {

/// What peers need to know about one `DeviceContext`.
struct PeerInfo {
  uint64_t key;
  DeviceInfo device;
  Site site;
  Uplink uplink;
  PeerAccess::Target access;             ///< This is set once the context has loaded its kernels.
  mutable AccessResults access_results;  ///< The owner adds to these through a `NodeMap`.
  std::atomic<bool> gone;
  std::atomic<bool> poisoned;  ///< A call has stopped halfway, so the links are out of step.
  MulticastTable multicast_table;
  Directory directories[kTransportKinds];
};

/// An allocation that peers may map. They unmap it when `allocation` changes.
struct Export {
  std::atomic<uint64_t> allocation;
  uint64_t bytes;
  IpcHandle handle;
  mutable std::atomic<uint32_t> mappings;  ///< The peers count their open mappings here.
  bool has_shareable_handles;
  mutable std::atomic<bool> unmappable;  ///< A peer sets this if it cannot import those handles.
};

/// A communicator numbers its calls in several independent sequences.
enum SequenceIndex : uint8_t {
  /// MPI_Comm_idup makes nonblocking calls internally, at moments that differ from rank to rank, so
  /// blocking calls cannot share a sequence with nonblocking ones.
  kBlockingSequence,
  kRequestSequence,
  kSetUpSequence,  ///< The collective set-ups for stream calls.
  // Open MPI may hide the calls of these two sequences from some ranks. See `GraphCheck`.
  kTwoSidedSequence,
  kOneSidedSequence,
  kSequences
};

/// What a rank knows about a communicator's graph topology. See `GraphCheck`.
enum class GraphState : uint8_t { unknown, linked, connected };

/// A rank's offer to repeat a call. See core/agree/offer.hpp.
struct OfferSlot {
  std::atomic<uint64_t> call;  ///< The call's tag, or zero if the offer is void.
  std::atomic<uint64_t> precedent;
  std::atomic<uint64_t> time;
};

/// The state of the latest communicator that has a given context id and given members.
struct alignas(64) Group {
  uint64_t key;
  /// The number of such communicators that the process has made. Making one is collective, so all
  /// members count alike, and no member can make the next before all have freed the last.
  std::atomic<uint64_t> generation;
  std::atomic<uint64_t> announced[kSequences];  ///< The number of calls that it has reached.
  std::atomic<GraphState> graph;

  /// A peer may still be reading an accepted offer, until it makes the next. So the slots take
  /// turns.
  alignas(64) OfferSlot offers[2];
  /// The tag of the last repeated call whose kernel has left the peers' buffers.
  std::atomic<uint64_t> finished;
  int turn;  ///< The slot for the next offer. Only the owner reads this.
};

/// Names a call by its place in a sequence, or a start of a persistent request by its `_init`.
struct CallId {
  /// No call with this number is announced while its communicator lives.
  static constexpr uint64_t kNever = UINT64_MAX;

  uint64_t team;
  uint64_t generation;
  SequenceIndex sequence;
  uint64_t number;
  uint64_t start = 0;  ///< Starts count from 1. All ranks are known to take part in them.

  [[nodiscard]] uint64_t tag() const {
    const uint64_t call = mix(team + generation * kSequences + sequence, number);
    return start == 0 ? call : mix(call, start);
  }
  [[nodiscard]] CallId with_start(uint64_t other) const {
    return {team, generation, sequence, number, other};
  }
};

/// Tells peers how to map a rank's input or output. The offsets of its blocks count from `offset`.
struct BufferExport {
  uint64_t allocation;  ///< Zero if peers may not map the buffer.
  uint64_t offset;
  uint32_t export_index;
  uint32_t blocks;
};

/// One rank's side of one call on device buffers.
struct alignas(64) CallDescriptor {
  static constexpr uint32_t kMaxBlocks = 256;
  static constexpr int kMaxAttempts = 8;
  static constexpr int kIdle = -1;

  Signature signature;
  Capabilities capabilities;  ///< Their `fallback` is `stock` if this rank cannot use kernels.
  uint64_t precedent;         ///< The tag of an earlier call that this one repeats, or zero.
  uint64_t size_checksum;     ///< Across nodes, this replaces the sizes of the blocks.
  int peer_info;              ///< An index in this segment, or `kIdle` for a rank without data.
  int segment;                ///< In a set-up, shared memory for the peers to attach.
  uint16_t sharers;           ///< The number of processes that are known to use this rank's GPU.
  Memories memories;
  bool expects_time_slicing;
  bool ordered;  ///< The rank may launch behind its default stream, without waiting for it first.
  bool moved;    ///< In a persistent start, a buffer lies in another allocation than before.

  // The first attempt rewrites these if time slicing was not expected, or if a buffer has moved.
  bool packed;  ///< The input is a packed copy.
  BufferExport input;
  BufferExport output;
  /// The input's blocks, followed by the output's. Across nodes, one block stands for a whole
  /// buffer.
  Block blocks[2 * kMaxBlocks];

  Vote result;                   ///< A node's leader puts the combined vote of all nodes here.
  std::atomic<int> results;      ///< The number of attempts for which the leader has done so.
  std::atomic<bool> wants_veto;  ///< Any rank of the node may set this in the leader's descriptor.
  std::atomic<bool> vetoed;      ///< The leader knows that the first attempt will not pass.

  /// One for each attempt, in the form that `Agreement::cast` gives it. Zero until cast.
  alignas(64) std::atomic<uint64_t> votes[kMaxAttempts];
  alignas(64) std::atomic<bool> finished;      ///< The rank's kernel has left its peers' buffers.
  alignas(64) std::atomic<uint32_t> receipts;  ///< Each rank adds one after its last read.

  void prefetch() const {
    const auto* lines = reinterpret_cast<const char*>(this);
    for (int i = 0; i < 4; ++i) __builtin_prefetch(lines + i * 64);
  }

  /// Returns whether the blocks fit their array, and name only ranks that exist.
  [[nodiscard]] bool is_sound(int ranks) const {
    const auto has_peer = [&](const Block& block) { return block.peer >= 0 && block.peer < ranks; };
    return input.blocks <= kMaxBlocks && output.blocks <= kMaxBlocks &&
           std::all_of(blocks, blocks + input.blocks + output.blocks, has_peer);
  }

  [[nodiscard]] bool idle() const { return peer_info == kIdle; }
  [[nodiscard]] Buffers buffers() const {
    return {{blocks, input.blocks}, {blocks + input.blocks, output.blocks}};
  }
};

/// The process's latest call, which a peer names when it reports a stall.
struct LastCall {
  uint32_t team;  ///< The low half of the team's key.
  CallKind kind;
};

/// Tells the peers that a call has failed. See core/agree/errors.hpp.
struct ErrorRecord {
  uint64_t call;
  int rank;
  Error::Kind kind;
  char cause[496];  ///< A message that is cut short has no terminating zero.
};

/// The segment is large, but only the pages that are touched take memory.
struct ShmSegment {
  static constexpr uint32_t kPeerInfos = 256;
  static constexpr uint32_t kExports = 4096;
  static constexpr uint32_t kGroups = 1U << 20;
  static constexpr uint32_t kDescriptors = 4096;
  static constexpr uint32_t kErrorRecords = 4096;

  uint64_t nonce;
  std::atomic<uint32_t> peer_info_count;
  std::atomic<uint32_t> group_count;
  std::atomic<uint32_t> descriptor_count;  ///< No later descriptor has ever been used.
  std::atomic<uint32_t> error_record_count;
  /// Some process of the node has passed a device buffer. Such a process sets this flag in every
  /// segment that it attaches.
  std::atomic<bool> sees_devices;
  std::atomic<bool> loads_kernels;
  std::atomic<bool> has_left;  ///< The rank has ended its work, so its process may exit.

  alignas(64) std::atomic<LastCall> last_call;

  /// The tag of the call that each descriptor is for, or zero for a free descriptor.
  alignas(64) std::atomic<uint64_t> tags[kDescriptors];
  CallDescriptor descriptors[kDescriptors];
  Export exports[kExports];
  Invitations invitations;
  PeerInfo peer_infos[kPeerInfos];
  ErrorRecord error_records[kErrorRecords];  ///< A ring buffer.
  CallRecord record;
  std::atomic<uint64_t> claims[64];  ///< Any process may write to these. See `claim`.
  ProfileTable profile;
  Group groups[kGroups];
};

}  // namespace gpucoll
