#include "core/context/node_map.hpp"

#include <fmt/ranges.h>

#include "core/tuning/cost.hpp"
#include "transports/topology/rates.hpp"
#include "transports/ucx/limits.hpp"
#include "util/error.hpp"
#include "util/hash.hpp"

namespace gpucoll {
namespace {

Hardware with_slot_memory(const Links& links) {
  // Without a full mesh, some pair of GPUs may have its slots in host memory.
  return {links, NodeLinks::bulk_bytes(links.full_mesh ? TransportKind::p2p : TransportKind::shm),
          MulticastObject::kNvlsBufferBytes, net_arena_bytes(links.nic_rate), kMaxLlNetLinks};
}

Hardware limited_by(TransportKind transport, Hardware hardware) {
  if (transport == TransportKind::p2p) return hardware;
  hardware.links.include(
      {.ring_rate = kHostRate, .mesh_rate = kHostRate, .full_mesh = false, .multicast = false});
  hardware.bulk_bytes = NodeLinks::bulk_bytes(transport);
  hardware.whole_lines = false;
  return hardware;
}

}  // namespace

NodeMap::NodeMap(std::vector<const PeerInfo*> peer_infos, std::span<const int> locals, int sharers,
                 int ranks_on_node, const gpucoll_settings& settings)
    : peer_infos_(std::move(peer_infos)),
      locals_(locals),
      sharers_(sharers),
      separate_(settings.gpu_sharing == GPUCOLL_SHARING_SEPARATE),
      p2p_level_(static_cast<Distance>(settings.p2p_level)) {
  const int size = static_cast<int>(peer_infos_.size());
  Links links;
  int multiprocessors = kMaxChannels;
  int memory_rate = INT_MAX;
  int max_sharers = 1;
  bool concurrent = true;
  bool whole_lines = true;
  std::set<uint64_t> subnets;
  for (int rank = 0; rank < size; ++rank) {
    if (peer_infos_[rank] == nullptr) continue;
    const DeviceInfo& device = peer_infos_[rank]->device;
    int earlier = 0;
    int on_gpu = 0;
    int on_device = 0;
    for (int other = 0; other < size; ++other) {
      if (peer_infos_[other] != nullptr) farthest_ = std::max(farthest_, distance(rank, other));
      on_device += share_device(rank, other) ? 1 : 0;
      if (!share_gpu(rank, other)) continue;
      ++on_gpu;
      earlier += other < rank ? 1 : 0;
    }
    key_ += mix(0, peer_infos_[rank]->key);
    const Uplink& uplink = peer_infos_[rank]->uplink;
    links.nic_rate = std::min(links.nic_rate, uplink.rate / on_gpu);
    links.through_pml = links.through_pml && uplink.through_pml;
    if (uplink.subnets != 0) subnets.insert(uplink.subnets);
    if (earlier == 0) leaders_.push_back(rank);
    multiprocessors = std::min(multiprocessors, device.multiprocessors);
    memory_rate = std::min(memory_rate, device.memory_rate);
    max_sharers = std::max(max_sharers, on_gpu);
    concurrent = concurrent && (on_gpu == 1 || device.concurrent);
    ranks_per_device_ = std::max(ranks_per_device_, on_device);
    whole_lines =
        whole_lines && (device.whole_lines || peer_infos_[rank]->site.certain || on_device == size);
  }
  key_ |= 1;
  links.separate_rails = subnets.size() > 1;
  read_access_results();

  const GpuSharing sharing(max_sharers, concurrent, settings.gpu_sharing);
  links.channels = sharing.resident_channels(multiprocessors, std::max(sharers, ranks_per_device_));
  links.full_mesh = farthest_ <= Distance::nvlink && all_near();
  hardware_ = with_slot_memory(links);
  hardware_.gpu_channels = multiprocessors;
  hardware_.resident_channels = links.channels;
  hardware_.memory_rate = memory_rate;
  hardware_.ll_channels = NodeLinks::ll_channels(ranks_on_node);
  hardware_.sharing = sharing;
  hardware_.whole_lines = (whole_lines && links.full_mesh) || on_one_gpu();
  multicast_obstacle_ = find_multicast_obstacle(settings.nvls);
  hardware_.links.multicast = multicast_obstacle_ == nullptr;
  if (leaders_.size() > 2) find_ring();
  if (leaders_.size() <= 1) return;
  find_rates();
  hardware_.links.channels = std::min(links.channels, channels_to_fill(hardware_.links));
}

/// Ranks on one GPU test their access only when they need it, since many of them never do.
bool NodeMap::needs_test(int rank, int other) const {
  return peer_infos_[rank] != nullptr && peer_infos_[other] != nullptr && !share_gpu(rank, other) &&
         distance(rank, other) <= p2p_level_;
}

void NodeMap::read_access_results() {
  for (int rank = 0; rank < std::ssize(peer_infos_); ++rank) {
    for (int other = 0; other < std::ssize(peer_infos_); ++other) {
      if (!needs_test(rank, other)) continue;
      const std::optional reachable =
          peer_infos_[rank]->access_results.find(peer_infos_[other]->key);
      is_final_ = is_final_ && reachable.has_value();
      if (!reachable.value_or(true)) unreachable_.insert(std::minmax(rank, other));
    }
  }
}

std::vector<int> NodeMap::untested_peers(int rank) const {
  const auto size = static_cast<int>(peer_infos_.size());
  std::vector<int> peers;
  for (int other = 0; other < size; ++other) {
    if (needs_test(rank, other) &&
        !peer_infos_[rank]->access_results.find(peer_infos_[other]->key).has_value())
      peers.push_back(other);
  }
  std::ranges::sort(peers, {}, [&](int other) {
    const int ahead = (other - rank + size) % size;
    return std::tuple(distance(rank, other), std::min(ahead, size - ahead), ahead);
  });
  return peers;
}

bool NodeMap::may_have_unseen_nvlinks() const {
  return farthest_ > Distance::nvlink && std::ranges::any_of(leaders_, [&](int rank) {
           return gpucoll::may_have_unseen_nvlinks(peer_infos_[rank]->site,
                                                   peer_infos_[rank]->device);
         });
}

void NodeMap::find_ring() {
  std::vector<const Site*> sites;
  for (const PeerInfo* peer_info : peer_infos_) {
    if (peer_info == nullptr) return;  // only an exchange has idle ranks, and it needs no ring
    sites.push_back(&peer_info->site);
  }
  const auto apart = [&](int rank, int other) { return !near(rank, other); };
  for (const int rank : order_ring(sites, apart)) ring_.push_back(locals_[rank]);
}

int NodeMap::rate(int rank, int other) const {
  if (peer_infos_[rank] == nullptr || peer_infos_[other] == nullptr || share_gpu(rank, other))
    return Links::kNoLink;
  const Site& a = peer_infos_[rank]->site;
  const Site& b = peer_infos_[other]->site;
  return sharing().rate_per_rank(near(rank, other) ? rate_between(a, b) : host_rate_between(a, b));
}

void NodeMap::find_rates() {
  Links& links = hardware_.links;
  const auto size = static_cast<int>(peer_infos_.size());
  const auto at = [&](int place) {
    if (ring_.empty()) return place % size;
    return static_cast<int>(std::ranges::find(locals_, ring_[place % size]) - locals_.begin());
  };
  int slowest = Links::kNoLink;
  for (int place = 0; place < size; ++place) {
    links.ring_rate = std::min(links.ring_rate, rate(at(place), at(place + 1)));
    for (int other = 0; other < place; ++other) slowest = std::min(slowest, rate(place, other));
  }
  const auto gpus = static_cast<int>(leaders_.size());
  if (!links.full_mesh) {
    // In the worst case, one link carries all traffic between two halves of the node's GPUs.
    links.mesh_rate = gpus <= 2 ? slowest : slowest * (gpus - 1) / (gpus * gpus / 4);
  } else {
    links.mesh_rate = slowest * (peer_infos_[leaders_[0]]->site.nvswitch_links > 0 ? 1 : gpus - 1);
  }
}

const char* NodeMap::find_multicast_obstacle(int setting) const {
  if (setting == GPUCOLL_NVLS_OFF) return "coll_gpucoll_nvls is off";
  if (std::ranges::count(peer_infos_, nullptr) > 0) return "a rank has no buffer";
  if (sharing().time_sliced()) return "ranks share a GPU without MPS";
  if (!unreachable_.empty()) return "some GPUs cannot use each other's memory";
  if (!all_near()) return "coll_gpucoll_p2p_level keeps some GPUs apart";
  if (setting == GPUCOLL_NVLS_EMULATE) return nullptr;
  if (!std::ranges::all_of(peer_infos_, [](auto* peer) { return peer->device.multicasts; }))
    return "a GPU has no multicast, which needs Hopper or later on an NVSwitch, and Fabric Manager";
  // A real multicast object takes each GPU only once.
  return ranks_per_device_ > 1 ? "ranks share a GPU" : nullptr;
}

/// MIG instances of one GPU have the same site, but count as different GPUs.
Distance NodeMap::distance(int rank, int other) const {
  if (share_gpu(rank, other)) return Distance::none;
  return std::max(Distance::nvlink,
                  gpucoll::distance(peer_infos_[rank]->site, peer_infos_[other]->site));
}

bool NodeMap::near(int rank, int other) const {
  return all_near() ||
         (distance(rank, other) <= p2p_level_ && !unreachable_.contains(std::minmax(rank, other)));
}

Hardware NodeMap::hardware(TransportKind kind) const { return limited_by(kind, hardware_); }

Hardware NodeMap::across_nodes(const Links& links, TransportKind transport) {
  Hardware hardware = with_slot_memory(links);
  hardware.gpu_channels = hardware.links.channels = std::min(links.channels, kMaxNetChannels);
  return limited_by(transport, hardware);
}

bool NodeMap::share_gpu(int rank, int other) const {
  return share_device(rank, other) &&
         (!separate_ || peer_infos_[rank]->site.pci == peer_infos_[other]->site.pci);
}

bool NodeMap::share_device(int rank, int other) const {
  return peer_infos_[rank] != nullptr && peer_infos_[other] != nullptr &&
         peer_infos_[rank]->device.uuid == peer_infos_[other]->device.uuid;
}

std::string NodeMap::describe() const {
  std::string text;
  for (const int leader : leaders_) {
    const std::span uuid = std::span(peer_infos_[leader]->device.uuid).first(4);
    text += fmt::format("GPU {:02x} has ranks", fmt::join(uuid, ""));
    for (int rank = leader; rank < std::ssize(peer_infos_); ++rank) {
      if (share_gpu(leader, rank)) text += fmt::format(" {}", locals_[rank]);
    }
    text += "; ";
  }
  return text + describe_links() + describe_discovery();
}

std::string NodeMap::describe_discovery() const {
  std::set<std::string> findings;
  for (const int leader : leaders_) {
    const Site& site = peer_infos_[leader]->site;
    if (site.evidence != Evidence::given) findings.insert("; " + describe_evidence(site));
  }
  return fmt::format("{}", fmt::join(findings, ""));
}

std::string NodeMap::describe_links() const {
  const Links& links = hardware_.links;
  std::string text = fmt::format("kernels {}, {}full mesh, up to {} channels{}",
                                 sharing().time_sliced() ? "take turns" : "run together",
                                 links.full_mesh ? "" : "no ", links.channels,
                                 links.multicast ? ", multicast" : "");
  if (leaders_.size() > 1)
    text += fmt::format("; the farthest GPUs are joined by {}", name_of(farthest_));
  if (farthest_ > p2p_level_)
    text += fmt::format(", and use host memory beyond {}", name_of(p2p_level_));
  if (!unreachable_.empty()) text += "; host memory joins ranks";
  for (const auto& [rank, other] : unreachable_)
    text += fmt::format(" {}-{}", locals_[rank], locals_[other]);
  return ring_.empty() ? text : fmt::format("{}; ring {}", text, fmt::join(ring_, " "));
}

}  // namespace gpucoll
