// One endpoint's links over one transport. They are made on first use, and all teams share them.
//
// Each peer gets a link buffer of its own, with the channel counters and the LL and LL128 slots,
// whose contents must survive between calls. Simple's slots carry no state, so all peers write to
// one bulk link buffer, which each call divides anew.
#pragma once

#include <algorithm>
#include <atomic>
#include <optional>
#include <unordered_map>

#include "transports/transport.hpp"

namespace gpucoll {

/// Reads a count that a peer has released, of entries in an array of its own.
inline uint32_t published(const std::atomic<uint32_t>& count, uint32_t capacity) {
  return std::min(count.load(std::memory_order_acquire), capacity);
}

/// Where an endpoint lists its link buffers for its peers. It lies in shared memory, and only
/// grows.
struct Directory {
  static constexpr uint32_t kCapacity = 512;
  /// The writer of the bulk link buffer.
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
  static constexpr uint64_t kBulkBytes = 16 * kMiB;

  struct Peer {
    uint64_t key;
    const Directory& directory;
  };

  /// Fewer on a node with many ranks, so that the link buffers for all of them stay within 32 MiB.
  static int flagged_channels(int ranks_on_node);

  /// `key` names this endpoint among all on the node.
  NodeLinks(std::unique_ptr<Transport> transport, uint64_t key, Directory& directory,
            int ranks_on_node);

  /// The link to a peer, with the slots of `protocol`. Empty until the peer has
  /// asked for the same.
  std::optional<Link> link(const Peer& peer, Protocol protocol);

  /// Gives up the link buffers that are shared with an endpoint that is gone.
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
  uint64_t slots_;
  Storage bulk_;
  std::unordered_map<uint64_t, Connection> connections_;
};

}  // namespace gpucoll
