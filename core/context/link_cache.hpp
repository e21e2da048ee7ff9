// A rank's links to the other ranks of its node, and its NVLS buffers. Each is made on first use.
// Kernels that share a link cache must run one after another, in the same order on all ranks.
#pragma once

#include "core/context/node_map.hpp"

namespace gpucoll {

/// Begins this rank's part in a multicast group of `bytes`. `members` is in the node map's order.
std::unique_ptr<MulticastGroup> join_multicast(Device& device, const gpucoll_settings& settings,
                                               const NodeMap& node_map, MulticastTable& own,
                                               std::span<const MulticastTable* const> members,
                                               uint64_t bytes);

class LinkCache {
 public:
  using RequireAccess = std::function<void(const PeerInfo& peer)>;

  /// For `clear_addresses` see `P2pTransport`. `require_access` is called before a link is made
  /// in a peer's device memory.
  LinkCache(Device& device, std::function<void()> clear_addresses, RequireAccess require_access,
            PeerInfo& peer_info, const gpucoll_settings& settings, int ranks_on_node);

  /// See `NodeLinks::link`.
  std::optional<Link> link(TransportKind kind, const PeerInfo& peer, Protocol protocol);
  /// Returns the multicast group of a node map's GPUs.
  MulticastGroup& multicast(const NodeMap& node_map);
  void disconnect(const PeerInfo& peer);

 private:
  Device& device_;
  RequireAccess require_access_;
  PeerInfo& peer_info_;
  const gpucoll_settings& settings_;
  std::array<NodeLinks, kTransportKinds> node_links_;
  std::unordered_map<uint64_t, std::unique_ptr<MulticastGroup>> groups_;
};

}  // namespace gpucoll
