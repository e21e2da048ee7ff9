#include "core/context/reachability.hpp"

namespace gpucoll {
namespace {

bool can_reach(const Team& team, DeviceContext& device_context, const NodeMap& node_map, int peer) {
  try {
    device_context.require_access_to(*node_map.peer_info(peer));
    return true;
  } catch (const Error& error) {
    team.process().warn_of_unreachable_peer(pci_text(node_map.peer_info(peer)->site.pci),
                                            error.what());
    return false;
  }
}

/// Warns if the team is likely to be slow only because discovery has failed.
void warn_of_failed_discovery(const Team& team, const NodeMap& node_map) {
  Process& process = team.process();
  const PeerInfo* own = node_map.peer_info(team.index());
  if (own == nullptr || node_map.leaders()[0] != team.index()) return;
  const auto is_unplaced = [](const Topology::Part& nic) { return nic.bridges.empty(); };
  if (node_map.may_have_unseen_nvlinks()) {
    process.log.warn_once("nvml",
                          "neither NVML nor CUDA shows whether the GPUs of {} have NVLink. gpucoll "
                          "assumes PCIe, which makes NVLink several times slower. {}",
                          process.job.host, kNvmlRemedy);
  } else if (team.spans_nodes() && own->site.evidence != Evidence::given &&
             std::ranges::all_of(process.topology().nics, is_unplaced) &&
             process.network()->control().has_rdma()) {
    process.log.warn_once(
        "pci-tree",
        "UCX has RDMA on {}, but hwloc shows no NIC. gpucoll can use neither each "
        "GPU's nearest NIC nor GPUDirect RDMA. {}",
        process.job.host, kPciTreeRemedy);
  }
}

}  // namespace

bool finish_node_map(const Team& team, DeviceContext* device_context,
                     std::shared_ptr<const NodeMap>& node_map) {
  if (!node_map->is_final()) {
    for (const int peer : node_map->untested_peers(team.index())) {
      const bool reachable = can_reach(team, *device_context, *node_map, peer);
      node_map->peer_info(team.index())
          ->access_results.add(node_map->peer_info(peer)->key, reachable);
    }
    const std::span peer_infos = node_map->peer_infos();
    for (int rank = 0; rank < std::ssize(peer_infos); ++rank) {
      if (!node_map->untested_peers(rank).empty()) return false;
    }
    node_map = std::make_shared<NodeMap>(std::vector(peer_infos.begin(), peer_infos.end()),
                                         team.locals(), node_map->sharers(),
                                         team.process().job.ranks_on_node, team.process().settings);
  }
  warn_of_failed_discovery(team, *node_map);
  return true;
}

}  // namespace gpucoll
