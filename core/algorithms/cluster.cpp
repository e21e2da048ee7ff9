#include "core/algorithms/cluster.hpp"

#include <algorithm>
#include <unordered_map>

namespace gpucoll {

Cluster::Cluster(std::span<const uint64_t> hosts) {
  std::unordered_map<uint64_t, int> node_by_host;
  for (int rank = 0; rank < std::ssize(hosts); ++rank) {
    const auto [entry, first] = node_by_host.try_emplace(hosts[rank], nodes());
    std::vector<int>& members = first ? members_.emplace_back() : members_[entry->second];
    positions_.push_back({entry->second, static_cast<int>(members.size())});
    members.push_back(rank);
  }
  const auto [fewest, most] = std::ranges::minmax_element(members_, {}, &std::vector<int>::size);
  rails_ = static_cast<int>(fewest->size());
  widest_ = static_cast<int>(most->size());
}

Cluster Cluster::even(int nodes, int each) {
  std::vector<uint64_t> hosts(nodes * each);
  for (size_t rank = 0; rank < hosts.size(); ++rank) hosts[rank] = rank / each;
  return Cluster(hosts);
}

}  // namespace gpucoll
