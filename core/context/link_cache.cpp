#include "core/context/link_cache.hpp"

#include <numeric>

#include "transports/p2p/p2p.hpp"
#include "transports/shm/shm.hpp"

namespace gpucoll {
namespace {

Error forbidden() { return Error(Error::Kind::device, "coll_gpucoll_fault forbids it"); }

}  // namespace

void inject_fault(const gpucoll_settings& settings, gpucoll_fault least) {
  if (settings.fault >= least && settings.fault != GPUCOLL_FAULT_MULTICAST) throw forbidden();
}

std::unique_ptr<MulticastGroup> join_multicast(Device& device, const gpucoll_settings& settings,
                                               const Roster& roster, Memberships& own,
                                               std::span<const Memberships* const> members,
                                               uint64_t bytes) {
  // In an order that teams with the same cards agree on, whatever their ranks.
  std::vector<int> ranks(members.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::sort(ranks, {}, [&](int rank) { return roster.peer_info(rank)->key; });
  std::vector<const Memberships*> sorted;
  for (const int rank : ranks) sorted.push_back(members[rank]);
  const auto index = static_cast<int>(std::ranges::find(sorted, &own) - sorted.begin());
  const auto make = [&] {
    if (settings.fault == GPUCOLL_FAULT_MULTICAST) throw forbidden();
    inject_fault(settings, GPUCOLL_FAULT_MAP);
    return settings.nvls == GPUCOLL_NVLS_EMULATE
               ? make_emulated_multicast(device, index, bytes)
               : make_cuda_multicast(device.info(), index, sorted.size(), bytes);
  };
  return std::make_unique<MulticastGroup>(device, make, roster.key(), own, sorted);
}

Wiring::Wiring(Device& device, std::function<void()> clear_addresses, RequireAccess require_access,
               PeerInfo& peer_info, const gpucoll_settings& settings, int ranks_on_node)
    : device_(device),
      require_access_(std::move(require_access)),
      peer_info_(peer_info),
      settings_(settings),
      fabrics_{Fabric(std::make_unique<P2pTransport>(device, std::move(clear_addresses)),
                      peer_info.key, peer_info.directories[0], ranks_on_node),
               Fabric(std::make_unique<ShmTransport>(device), peer_info.key,
                      peer_info.directories[1], ranks_on_node)} {}

std::optional<Link> Wiring::link(TransportKind kind, const PeerInfo& peer, Protocol protocol) {
  if (kind == TransportKind::p2p) require_access_(peer);
  inject_fault(settings_, GPUCOLL_FAULT_MAP_AND_PIN);
  const auto index = static_cast<size_t>(kind);
  return fabrics_[index].link({peer.key, peer.directories[index]}, protocol);
}

MulticastGroup& Wiring::multicast(const Roster& roster) {
  std::unique_ptr<MulticastGroup>& group = groups_[roster.key()];
  if (group) return *group;
  std::vector<const Memberships*> members;
  for (const PeerInfo* peer_info : roster.peer_infos()) members.push_back(&peer_info->memberships);
  group = join_multicast(device_, settings_, roster, peer_info_.memberships, members,
                         MulticastObject::kNvlsBufferBytes);
  return *group;
}

void Wiring::disconnect(const PeerInfo& peer) {
  for (Fabric& fabric : fabrics_) fabric.disconnect(peer.key);
}

}  // namespace gpucoll
