#include "core/lower/linker.hpp"

namespace gpucoll {

Link Linker::link(int peer, Protocol protocol) {
  if (!team_.spans_nodes()) return local_link(peer, protocol);
  const Cluster& cluster = team_.cluster();
  if (cluster.node_of(peer) != cluster.node_of(team_.rank())) {
    const uint64_t id = team_.network_id(peer);
    const Link link = proxy_to(id).link(static_cast<int>(flows_.size()), route_.protocol,
                                        route_.channels, route_.slot_bytes());
    flows_.push_back({id, link});
    return link;
  }

  // For Simple, every member of the node has a port on every other.
  const auto port = [&](int sender, int receiver) {
    return fifo_bytes(route_.channels, route_.slot_bytes()) *
           (sender - (sender > receiver ? 1 : 0));
  };
  const int index = cluster.index_of(peer);
  Link link = local_link(index, protocol);
  if (protocol != Protocol::simple) return link;
  link.inbound += port(index, team_.index());
  link.outbound += port(team_.index(), index);
  return link;
}

void Linker::note(int peer, bool receives, const BoundStep& step) {
  if (peer >= team_.size()) return;
  const auto flow = std::ranges::find(flows_, team_.network_id(peer), &Flow::peer);
  if (flow != flows_.end()) (receives ? flow->receives : flow->sends).push_back(step);
}

}  // namespace gpucoll
