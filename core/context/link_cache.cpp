#include "core/context/link_cache.hpp"

#include <numeric>

#include "transports/p2p/p2p.hpp"
#include "transports/shm/shm.hpp"

namespace gpucoll {

std::unique_ptr<MulticastGroup> join_multicast(Device& device, const gpucoll_settings& settings,
                                               const NodeMap& node_map, MulticastTable& own,
                                               std::span<const MulticastTable* const> members,
                                               uint64_t bytes) {
  // Teams on the same GPUs share a group, so its order must not depend on their ranks.
  std::vector<int> ranks(members.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::sort(ranks, {}, [&](int rank) { return node_map.peer_info(rank)->key; });
  std::vector<const MulticastTable*> sorted;
  for (const int rank : ranks) sorted.push_back(members[rank]);
  const auto index = static_cast<int>(std::ranges::find(sorted, &own) - sorted.begin());
  const auto make = [&] {
    return settings.nvls == GPUCOLL_NVLS_EMULATE
               ? make_emulated_multicast(device, index, bytes)
               : make_cuda_multicast(device.info(), index, sorted.size(), bytes);
  };
  return std::make_unique<MulticastGroup>(device, make, node_map.key(), own, sorted);
}

LinkCache::LinkCache(Device& device, std::function<void()> clear_addresses,
                     RequireAccess require_access, PeerInfo& peer_info,
                     const gpucoll_settings& settings, int ranks_on_node)
    : device_(device),
      require_access_(std::move(require_access)),
      peer_info_(peer_info),
      settings_(settings),
      node_links_{
          NodeLinks(std::make_unique<P2pTransport>(device, std::move(clear_addresses)),
                    peer_info.key, peer_info.directories[0],
                    NodeLinks::bulk_bytes(TransportKind::p2p), ranks_on_node),
          NodeLinks(std::make_unique<ShmTransport>(device), peer_info.key, peer_info.directories[1],
                    NodeLinks::bulk_bytes(TransportKind::shm), ranks_on_node)} {}

std::optional<Link> LinkCache::link(TransportKind kind, const PeerInfo& peer, Protocol protocol) {
  if (kind == TransportKind::p2p) require_access_(peer);
  const auto index = static_cast<size_t>(kind);
  return node_links_[index].link({peer.key, peer.directories[index]}, protocol);
}

MulticastGroup& LinkCache::multicast(const NodeMap& node_map) {
  std::unique_ptr<MulticastGroup>& group = groups_[node_map.key()];
  if (group) return *group;
  std::vector<const MulticastTable*> members;
  for (const PeerInfo* peer_info : node_map.peer_infos())
    members.push_back(&peer_info->multicast_table);
  group = join_multicast(device_, settings_, node_map, peer_info_.multicast_table, members,
                         MulticastObject::kNvlsBufferBytes);
  return *group;
}

void LinkCache::disconnect(const PeerInfo& peer) {
  for (NodeLinks& links : node_links_) links.disconnect(peer.key);
}

}  // namespace gpucoll
