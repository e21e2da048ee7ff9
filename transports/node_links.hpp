// A device context's links over one transport, created on first use and shared by all teams.
//
// Each peer gets link memory of its own for the channel counters and the LL and LL128 slots, whose
// contents must survive between calls. The Simple protocol's slots hold no state, so all peers
// write to one bulk buffer, which each call divides among them.
#pragma once

#include <algorithm>
#include <atomic>
#include <optional>
#include <unordered_map>

#include "transports/transport.hpp"

namespace gpucoll {

/// Returns how many entries of a shared array a peer has published, capped at the array's size.
inline uint32_t published(const std::atomic<uint32_t>& count, uint32_t capacity) {
  return std::min(count.load(std::memory_order_acquire), capacity);
}

/// An append-only table in shared memory, where a device context lists its link memory for peers.
struct Directory {
  static constexpr uint32_t kCapacity = 512;
  /// The `writer` of the bulk buffer's entry.
  static constexpr uint64_t kEveryone = 0;

  struct Entry {
    uint64_t writer;
    IpcHandle handle;
  };

  std::atomic<uint32_t> count;
  Entry entries[kCapacity];
};

class NodeLinks {
 public:
  /// One slot of a pair's LL slots and one of its LL128 slots, which follow those in memory.
  static constexpr uint32_t kPairSlotBytes = kLlSlotBytes + kLl128SlotBytes;

  /// In device memory, the bulk buffer gives 7 peers chunks of 56 KiB on 32 channels, which NVLink
  /// needs. PCIe is full with much less in flight.
  static constexpr uint64_t bulk_bytes(TransportKind kind) {
    return kind == TransportKind::p2p ? 64 * kMiB : 16 * kMiB;
  }

  struct Peer {
    uint64_t key;
    const Directory& directory;
  };

  /// Returns how many channels have LL and LL128 slots. A node with more ranks gets fewer, so that
  /// the link memory for all peers stays within 32 MiB.
  static int ll_channels(int ranks_on_node);

  /// `key` identifies this device context on its node.
  NodeLinks(std::unique_ptr<Transport> transport, uint64_t key, Directory& directory,
            uint64_t bulk_bytes, int ranks_on_node);

  /// Returns the link to a peer for `protocol`, or nothing until the peer has asked for it too.
  std::optional<Link> link(const Peer& peer, Protocol protocol);

  /// Releases the link memory shared with a device context that has been destroyed.
  void disconnect(uint64_t key) { connections_.erase(key); }

 private:
  struct Connection {
    Storage inbound;
    Storage outbound;
    Storage outbound_bulk;
  };

  [[nodiscard]] uint64_t slots_offset(Protocol protocol) const;
  [[nodiscard]] uint64_t link_memory_bytes() const;
  Storage publish(uint64_t writer, uint64_t bytes);
  Storage open(const Directory& directory, uint64_t writer, uint64_t bytes);

  std::unique_ptr<Transport> transport_;
  uint64_t key_;
  Directory& directory_;
  uint64_t bulk_bytes_;
  uint64_t slots_;
  Storage bulk_;
  std::unordered_map<uint64_t, Connection> connections_;
};

}  // namespace gpucoll
