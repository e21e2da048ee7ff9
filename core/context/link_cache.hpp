// A card's links to the other cards of its node, and its multicast windows. All are made on first
// use. Kernels that share a link cache must run one after another, in one order on all ranks.
#pragma once

#include "core/context/node_map.hpp"

namespace gpucoll {

/// Throws if coll_gpucoll_fault is `minimum` or worse.
void inject_fault(const gpucoll_settings& settings, gpucoll_fault minimum);

/// A member's part in a multicast group of `bytes`. `members` goes by the node map's ranks.
std::unique_ptr<MulticastGroup> join_multicast(Device& device, const gpucoll_settings& settings,
                                               const NodeMap& node_map, Memberships& own,
                                               std::span<const Memberships* const> members,
                                               uint64_t bytes);

class LinkCache {
 public:
  using RequireAccess = std::function<void(const PeerInfo& peer)>;

  /// For `clear_addresses` see `P2pTransport`. `require_access` comes before a link in device
  /// memory.
  LinkCache(Device& device, std::function<void()> clear_addresses, RequireAccess require_access,
            PeerInfo& peer_info, const gpucoll_settings& settings, int ranks_on_node);

  /// See `NodeLinks::link`.
  std::optional<Link> link(TransportKind kind, const PeerInfo& peer, Protocol protocol);
  /// The group of a node map's cards, of which this is one.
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
