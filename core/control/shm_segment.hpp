// A page: the shared memory in which one process tells the others on its node what it is doing.
// Only its owner writes to it, but for the fields that say otherwise. It starts out zero.
#pragma once

#include "core/control/vote.hpp"
#include "transports/node_links.hpp"
#include "transports/nvls/group.hpp"
#include "transports/p2p/peer_access.hpp"
#include "transports/topology/topology.hpp"
#include "util/hash.hpp"

namespace gpucoll {

/// An endpoint, as its peers see it.
struct PeerInfo {
  uint64_t key;
  DeviceInfo device;
  Site site;
  int nic_rate;               ///< see `Links`
  PeerAccess::Target access;  ///< set once its kernels are loaded
  std::atomic<bool> gone;
  std::atomic<bool> broken;  ///< a call has stopped halfway, so its links are out of step
  Memberships memberships;
  Directory directories[kTransportKinds];
};

/// An allocation that peers may map. They unmap it when `allocation` changes.
struct Export {
  std::atomic<uint64_t> allocation;
  uint64_t bytes;
  IpcHandle handle;
  mutable std::atomic<uint32_t> mappings;  ///< that are open. The peers count them
};

/// A communicator's sequences of calls, each with numbers of its own.
enum SequenceIndex : uint8_t {
  /// MPI_Comm_idup makes nonblocking calls behind the application's back, at moments that differ
  /// from rank to rank, so the blocking ones cannot share their numbers.
  kBlockingSequence,
  kRequestSequence,
  kSetUpSequence,  ///< for stream calls
  // Open MPI may hide the calls of these two from some ranks. See graph_check.hpp.
  kTwoSidedSequence,
  kOneSidedSequence,
  kSequences
};

/// What is known of a communicator's topology. See graph_check.hpp.
enum class GraphState : uint8_t { unknown, linked, connected };

/// The state of the latest communicator with some context id and members.
struct alignas(64) Group {
  uint64_t key;
  /// How many such communicators the process has made. Making one is collective, so all members
  /// count alike, and none can make the next before all have freed the last.
  std::atomic<uint64_t> generation;
  std::atomic<uint64_t> announced[kSequences];
  std::atomic<GraphState> graph;
};

/// A call's place in a sequence of a communicator. A start of a persistent request has none, since
/// all ranks will post.
struct CallId {
  /// The number of a call that is never announced while its communicator lives.
  static constexpr uint64_t kNever = UINT64_MAX;

  uint64_t team;
  uint64_t generation;
  SequenceIndex sequence;
  uint64_t number;

  [[nodiscard]] uint64_t tag() const {
    return mix(team + generation * kSequences + sequence, number);
  }
};

/// Where the blocks of a rank's input or output count from.
struct BufferExport {
  uint64_t allocation;  ///< zero if peers may not map it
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
  int peer_info;     ///< or `kIdle`
  uint16_t sharers;  ///< processes that are known to use its GPU
  Status fallback;   ///< the worst that this rank's team has come to, or `stock` if it must stage
  bool expects_time_slicing;
  bool ordered;  ///< it may launch behind its default stream, without having waited for that
  bool moved;    ///< in a persistent start: a buffer is another allocation than it was

  // Rewritten in the first attempt if time slicing was not expected, or a buffer has moved.
  bool packed;  ///< its input is a copy
  BufferExport input;
  BufferExport output;
  Block blocks[2 * kMaxBlocks];  ///< the input's, then the output's

  int segment;  ///< in a set-up: shared memory for the peers to attach

  // Across nodes, in place of offers and blocks.
  Capabilities capabilities;
  uint64_t size_checksum;    ///< see `size_checksum_of`
  Vote result;               ///< on the node's leader: all nodes' votes in the last attempt
  std::atomic<int> results;  ///< the attempts that have had one

  /// By attempt: a time in the run queue's order, times 256, plus a status. Zero until cast.
  alignas(64) std::atomic<uint64_t> votes[kMaxAttempts];
  alignas(64) std::atomic<bool> finished;      ///< its kernel has left the others' buffers
  alignas(64) std::atomic<uint32_t> receipts;  ///< ranks that will not read it again

  void prefetch() const {
    const auto* lines = reinterpret_cast<const char*>(this);
    for (int i = 0; i < 4; ++i) __builtin_prefetch(lines + i * 64);
  }

  /// Whether its blocks are no more than it has room for, and go to ranks that there are.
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

/// For a peer's report of a stall.
struct LastCall {
  uint32_t team;  ///< the low half of its key
  uint16_t collective;
  uint16_t form;
};

/// Says that a call has failed. See error records.hpp.
struct ErrorRecord {
  uint64_t call;
  int rank;
  Error::Kind kind;
  char cause[496];  ///< cut short if need be, and then with no zero
};

/// Large, but only what is touched takes memory.
struct ShmSegment {
  static constexpr uint32_t kPeerInfos = 256;
  static constexpr uint32_t kExports = 4096;
  static constexpr uint32_t kGroups = 1U << 20;
  static constexpr uint32_t kDescriptors = 4096;
  static constexpr uint32_t kErrorRecords = 4096;

  uint64_t nonce;
  std::atomic<uint32_t> peer_info_count;
  std::atomic<uint32_t> group_count;
  std::atomic<uint32_t> descriptor_count;  ///< no post from here on was ever used
  std::atomic<uint32_t> error_record_count;
  /// This process or another of its node has passed a device buffer. Each sets it on the pages that
  /// it attaches.
  std::atomic<bool> sees_devices;
  std::atomic<bool> loads_kernels;

  alignas(64) std::atomic<LastCall> last_call;

  /// Names the call that each post is for. Zero if it is free.
  alignas(64) std::atomic<uint64_t> tags[kDescriptors];
  CallDescriptor descriptors[kDescriptors];
  Export exports[kExports];
  PeerInfo peer_infos[kPeerInfos];
  ErrorRecord error_records[kErrorRecords];  ///< a ring
  Group groups[kGroups];
};

}  // namespace gpucoll
