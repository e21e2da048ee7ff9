// Tests peer access before it carries data.
//
// A mapping of another GPU's memory can open and yet not work, as happens over PCIe with an IOMMU
// or ACS. So each device context publishes a random token in device memory. A peer's kernels must
// read that token, write a word next to it, and read that word back.
#pragma once

#include <atomic>
#include <optional>
#include <unordered_map>

#include "backends/device.hpp"

namespace gpucoll {

/// An append-only table in shared memory, where a device context lists the results of its tests. A
/// result never changes, so all ranks that have read it draw the same conclusion.
class AccessResults {
 public:
  /// Returns whether the peer with this key is reachable, or nothing until it has been tested. Once
  /// the table is full, all further peers count as unreachable.
  [[nodiscard]] std::optional<bool> find(uint64_t key) const;
  /// Only the owner may call this. It does nothing if `find` has a result already.
  void add(uint64_t key, bool reachable);

 private:
  static constexpr uint32_t kCapacity = 512;

  struct Entry {
    uint64_t key;
    bool reachable;
  };

  std::atomic<uint32_t> count_;
  Entry entries_[kCapacity];
};

class PeerAccess {
 public:
  /// What a peer needs to test its access to this context's memory.
  struct Target {
    IpcHandle handle;
    uint64_t token;  ///< zero if the memory cannot be shared
  };

  /// The device's kernels must be loaded. Each rank of the node writes to a word of its own.
  PeerAccess(Device& device, int rank_on_node, int ranks_on_node);

  [[nodiscard]] const Target& target() const { return target_; }
  /// Throws unless kernels can read and write the peer's memory. A pass is remembered.
  void require(const Target& peer);
  /// Closes the mapping of a peer whose context has been destroyed.
  void forget(const Target& peer) { passed_.erase(peer.token); }

 private:
  Device& device_;
  const int rank_on_node_;
  const Storage words_;
  const Storage results_;  ///< in pinned host memory
  Target target_{};
  std::unordered_map<uint64_t, Storage> passed_;  ///< the mappings, by token
};

}  // namespace gpucoll
