// Tests peer access before it carries data.
//
// A mapping of another GPU's memory can open and yet lead nowhere, as PCIe peer access does under
// an IOMMU or with ACS. So each context publishes a few words of device memory that hold a random
// token. A peer's kernels must read that token, and read back what they write beside it.
#pragma once

#include <unordered_map>

#include "backends/device.hpp"

namespace gpucoll {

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
  /// Throws unless kernels can read and write the memory of the target's context. A target that has
  /// passed is not tested again.
  void require(const Target& peer);
  /// For a target whose context has gone.
  void forget(const Target& peer) { passed_.erase(peer.token); }

 private:
  Device& device_;
  const int rank_on_node_;
  const Storage words_;
  const Storage results_;  ///< pinned
  Target target_{};
  std::unordered_map<uint64_t, Storage> passed_;  ///< the mappings, by token
};

}  // namespace gpucoll
