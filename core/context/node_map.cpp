#include "core/context/node_map.hpp"

#include <iomanip>

#include "transports/topology/rates.hpp"
#include "transports/ucx/proxy.hpp"
#include "util/error.hpp"
#include "util/hash.hpp"

namespace gpucoll {
namespace {

/// Enough blocks to fill NVLink. The rest of a GPU that a rank has to itself stays the
/// application's.
constexpr int kLinkChannels = 32;

Hardware with_room(const Links& links) {
  return {links, NodeLinks::kBulkBytes, MulticastObject::kNvlsBufferBytes, Proxy::kArenaBytes,
          Proxy::kFlaggedLinks};
}

Hardware over(TransportKind transport, Hardware hardware) {
  if (transport == TransportKind::p2p) return hardware;
  hardware.links.include(
      {.ring_rate = kHostRate, .mesh_rate = kHostRate, .full_mesh = false, .multicast = false});
  hardware.whole_lines = false;
  return hardware;
}

}  // namespace

NodeMap::NodeMap(std::vector<const PeerInfo*> peer_infos, std::span<const int> locals, int sharers,
                 int ranks_on_node, const gpucoll_settings& settings)
    : peer_infos_(std::move(peer_infos)),
      locals_(locals),
      sharers_(sharers),
      p2p_level_(static_cast<Distance>(settings.p2p_level)) {
  const int size = static_cast<int>(peer_infos_.size());
  Links links;
  int multiprocessors = kMaxChannels;
  int memory_rate = INT_MAX;
  int max_sharers = 1;
  bool concurrent = true;
  bool whole_lines = true;
  for (int rank = 0; rank < size; ++rank) {
    if (peer_infos_[rank] == nullptr) continue;
    const DeviceInfo& device = peer_infos_[rank]->device;
    int earlier = 0;
    int on_gpu = 0;
    for (int other = 0; other < size; ++other) {
      if (peer_infos_[other] != nullptr) farthest_ = std::max(farthest_, distance(rank, other));
      if (!share_gpu(rank, other)) continue;
      ++on_gpu;
      earlier += other < rank ? 1 : 0;
    }
    key_ += mix(0, peer_infos_[rank]->key);
    links.nic_rate = std::min(links.nic_rate, peer_infos_[rank]->nic_rate / on_gpu);
    if (earlier == 0) leaders_.push_back(rank);
    multiprocessors = std::min(multiprocessors, device.multiprocessors);
    memory_rate = std::min(memory_rate, device.memory_rate);
    max_sharers = std::max(max_sharers, on_gpu);
    concurrent = concurrent && (on_gpu == 1 || device.concurrent);
    whole_lines = whole_lines && device.whole_lines;
  }
  if (settings.gpu_sharing != GPUCOLL_SHARING_AUTO) {
    concurrent = settings.gpu_sharing == GPUCOLL_SHARING_CONCURRENT;
  }
  key_ |= 1;

  const int resident = std::max(1, multiprocessors / std::max(max_sharers, sharers));
  links.channels = on_one_gpu() ? resident : std::min(resident, kLinkChannels);
  links.full_mesh = farthest_ <= Distance::nvlink && all_near();
  hardware_ = with_room(links);
  hardware_.gpu_channels = multiprocessors;
  hardware_.memory_rate = memory_rate;
  hardware_.flagged_channels = NodeLinks::flagged_channels(ranks_on_node);
  hardware_.sharers = max_sharers;
  hardware_.time_sliced = max_sharers > 1 && !concurrent;
  hardware_.whole_lines = (whole_lines && links.full_mesh) || on_one_gpu();
  multicast_obstacle_ = find_multicast_obstacle(settings.nvls);
  hardware_.links.multicast = multicast_obstacle_ == nullptr;
  if (leaders_.size() > 2) find_ring();
  if (leaders_.size() > 1) find_rates();
}

void NodeMap::find_ring() {
  std::vector<const Site*> sites;
  for (const PeerInfo* peer_info : peer_infos_) {
    if (peer_info == nullptr) return;  // only an exchange has idle ranks, and it needs no ring
    sites.push_back(&peer_info->site);
  }
  for (const int rank : order_ring(sites)) ring_.push_back(locals_[rank]);
}

int NodeMap::rate(int rank, int other) const {
  if (peer_infos_[rank] == nullptr || peer_infos_[other] == nullptr || share_gpu(rank, other))
    return Links::kNoLink;
  return (near(rank, other) ? rate_between(peer_infos_[rank]->site, peer_infos_[other]->site)
                            : kHostRate) /
         hardware_.sharers;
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
    // Half of the GPUs may send half of their data over one link.
    links.mesh_rate = gpus <= 2 ? slowest : slowest * (gpus - 1) / (gpus * gpus / 4);
  } else {
    links.mesh_rate = slowest * (peer_infos_[leaders_[0]]->site.nvswitch_links > 0 ? 1 : gpus - 1);
  }
}

const char* NodeMap::find_multicast_obstacle(int setting) const {
  if (setting == GPUCOLL_NVLS_OFF) return "coll_gpucoll_nvls is off";
  if (std::ranges::count(peer_infos_, nullptr) > 0) return "a rank has no buffer";
  if (hardware_.time_sliced) return "ranks share a GPU without MPS";
  if (!all_near()) return "coll_gpucoll_p2p_level keeps some GPUs apart";
  if (setting == GPUCOLL_NVLS_EMULATE) return nullptr;
  if (!std::ranges::all_of(
          peer_infos_, [](const PeerInfo* peer_info) { return peer_info->device.multicasts; })) {
    return "a GPU has no multicast, which needs Hopper or later on an NVSwitch, and Fabric Manager";
  }
  return hardware_.sharers > 1 ? "ranks share a GPU" : nullptr;
}

/// The partitions of one GPU have one site, and are not one GPU.
Distance NodeMap::distance(int rank, int other) const {
  if (share_gpu(rank, other)) return Distance::none;
  return std::max(Distance::nvlink,
                  gpucoll::distance(peer_infos_[rank]->site, peer_infos_[other]->site));
}

bool NodeMap::near(int rank, int other) const {
  return all_near() || distance(rank, other) <= p2p_level_;
}

Hardware NodeMap::hardware(TransportKind transport) const { return over(transport, hardware_); }

Hardware NodeMap::across_nodes(const Links& links, TransportKind transport) {
  Hardware hardware = with_room(links);
  hardware.gpu_channels = hardware.links.channels = std::min(links.channels, Proxy::kMaxChannels);
  return over(transport, hardware);
}

bool NodeMap::share_gpu(int rank, int other) const {
  return peer_infos_[rank] != nullptr && peer_infos_[other] != nullptr &&
         peer_infos_[rank]->device.uuid == peer_infos_[other]->device.uuid;
}

std::string NodeMap::describe() const {
  std::ostringstream out;
  for (const int leader : leaders_) {
    out << "GPU " << std::hex << std::setfill('0');
    for (const int byte : std::span(peer_infos_[leader]->device.uuid).first(4)) {
      out << std::setw(2) << byte;
    }
    out << std::dec << " has ranks";
    for (int rank = leader; rank < std::ssize(peer_infos_); ++rank) {
      if (share_gpu(leader, rank)) out << ' ' << locals_[rank];
    }
    out << "; ";
  }
  return out.str() + describe_links();
}

std::string NodeMap::describe_links() const {
  std::ostringstream out;
  out << (hardware_.time_sliced ? "kernels take turns" : "kernels run together") << ", "
      << (hardware_.links.full_mesh ? "full mesh" : "no full mesh") << ", up to "
      << hardware_.links.channels << " channels"
      << (hardware_.links.multicast ? ", multicast" : "");
  if (leaders_.size() > 1) out << "; the farthest GPUs are joined by " << name_of(farthest_);
  if (!all_near()) out << ", and use host memory beyond " << name_of(p2p_level_);
  if (!ring_.empty()) out << "; ring";
  for (const int rank : ring_) out << ' ' << rank;
  return out.str();
}

}  // namespace gpucoll
