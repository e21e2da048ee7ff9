#include "core/context/device_context.hpp"

#include "transports/topology/rates.hpp"

namespace gpucoll {

DeviceContext::DeviceContext(std::unique_ptr<Device> device, const Site& site,
                             const Topology& topology, ShmControl& control, Exports& exports,
                             const gpucoll_settings& settings, const gpucoll_job& job)
    : device_(std::move(device)),
      topology_(topology),
      control_(control),
      settings_(settings),
      rank_on_node_(job.rank_on_node),
      ranks_on_node_(job.ranks_on_node),
      peer_info_index_(control.add_peer_info(device_->info(), site, nic_rate(topology))),
      peer_info_(control.own().peer_infos[peer_info_index_]),
      exports_(exports),
      imports_(*device_),
      link_cache_(make_link_cache(peer_info_, job.ranks_on_node)),
      pool_(*device_),
      policy_(settings) {}

void DeviceContext::load_kernels() {
  device_->load_kernels();
  peer_info_.access = peer_access_.emplace(*device_, rank_on_node_, ranks_on_node_).target();
}

bool DeviceContext::clear_for_standby() {
  // The stream waits for gpucoll's own last kernel too, which takes a moment to be seen gone.
  constexpr std::chrono::microseconds kLongestWait(10);
  const PersistentKernelPolicy::Clock::time_point begun = PersistentKernelPolicy::Clock::now();
  if (!policy_.pays_off(begun)) return false;
  while (!device_->default_stream_idle()) {
    const PersistentKernelPolicy::Clock::duration waited =
        PersistentKernelPolicy::Clock::now() - begun;
    if (waited < kLongestWait) continue;
    policy_.note_loss(waited);
    return false;
  }
  return true;
}

bool DeviceContext::run(Program& program, Stream stream, bool may_stand_by) {
  if (policy_.pays_off(PersistentKernelPolicy::Clock::now()) && may_stand_by &&
      stream == Stream::free) {
    const bool there = device_->hand_over(program, policy_.stay().count());
    policy_.note_hand_over(there);
    return there;
  }
  dismiss();
  device_->launch(program, stream);
  return false;
}

void DeviceContext::dismiss() {
  policy_.note_dismissal();
  device_->dismiss();
}

void DeviceContext::require_access_to(const PeerInfo& peer) {
  inject_fault(settings_, GPUCOLL_FAULT_MAP);
  peer_access_.value().require(peer.access);
}

const Storage& DeviceContext::import(const ShmSegment& owner, const BufferExport& offer,
                                     std::span<const Block> blocks) {
  return imports_.open(owner, offer, blocks);
}

Proxy& DeviceContext::proxy(Network& network) {
  if (!proxy_) proxy_ = make_proxy(network, nic_config_of(settings_, false), Proxy::kMpiCalls);
  return *proxy_;
}

std::unique_ptr<Proxy> DeviceContext::make_proxy(Network& network, const NicConfig& nic_config,
                                                 uint64_t occasion) {
  inject_fault(settings_, GPUCOLL_FAULT_MAP_AND_PIN);
  uses_network_ = true;
  return std::make_unique<Proxy>(network, nic_config, occasion, *device_, topology_,
                                 peer_info_.site, settings_, ranks_on_node_);
}

const Run* DeviceContext::runs_of(const Piece& piece) const {
  if (!piece.datatype || piece.datatype->runs().size() == 1) return nullptr;
  return piece.datatype->runs_on(*device_, peer_info_.key);
}

LinkCache DeviceContext::make_link_cache(PeerInfo& peer_info, int ranks_on_node) {
  const auto clear_addresses = [this] {
    exports_.sweep();
    imports_.sweep();
  };
  const auto require_access = [this](const PeerInfo& peer) { require_access_to(peer); };
  return {*device_, clear_addresses, require_access, peer_info, settings_, ranks_on_node};
}

bool DeviceContext::serves(const Allocation& home) {
  // An allocation of cudaMalloc's cannot outlive its context.
  if (home.shareable && home.id == last_served_) return true;
  if (!device_->alive()) return false;
  last_served_ = home.id;
  return true;
}

void DeviceContext::retire() const { peer_info_.gone.store(true, std::memory_order_relaxed); }

void DeviceContext::reclaim() {
  if (!device_->has_unreclaimed()) return;
  if (stands_by()) dismiss();
  device_->reclaim();
}

void DeviceContext::collect_garbage() {
  constexpr int kIdleCollections = 4;
  imports_.sweep();
  if (!device_->alive()) return retire();
  if (broken()) return;
  pool_.trim(kIdleCollections);
  device_->finish_frees();
  exports_.keep_within_bound(*device_, sharers_);

  sharers_ = 1;
  control_.for_each_peer_peer_info([&](const PeerInfo& peer) {
    if (!peer.gone.load(std::memory_order_relaxed)) {
      sharers_ += peer.device.uuid == peer_info_.device.uuid ? 1 : 0;
    } else if (queue_.empty()) {
      // A queued call might still have had to read what the peer sent.
      link_cache_.disconnect(peer);
      if (peer_access_) peer_access_->forget(peer.access);
    }
  });
}

}  // namespace gpucoll
