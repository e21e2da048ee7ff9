#include "core/context/device_context.hpp"

namespace gpucoll {

DeviceContext::DeviceContext(std::unique_ptr<Device> device, const Site& site, const Uplink& uplink,
                             const Topology& topology, ShmControl& control, Exports& exports,
                             const gpucoll_settings& settings, const gpucoll_job& job)
    : device_(std::move(device)),
      topology_(topology),
      control_(control),
      settings_(settings),
      job_(job),
      peer_info_index_(control.add_peer_info(device_->info(), site, uplink)),
      peer_info_(control.own().peer_infos[peer_info_index_]),
      exports_(exports),
      imports_(*device_),
      link_cache_(make_link_cache(peer_info_, job.ranks_on_node)),
      pool_(*device_),
      policy_(settings) {}

void DeviceContext::load_kernels() {
  try {
    device_->load_kernels();
  } catch (const Error& error) {
    lacks_code_ = error.kind() == Error::Kind::usage;
    throw;
  }
  peer_info_.access =
      peer_access_.emplace(*device_, job_.rank_on_node, job_.ranks_on_node).target();
}

bool DeviceContext::may_use_persistent_kernel() {
  // The default stream also waits for gpucoll's last kernel, whose end takes a moment to show.
  constexpr std::chrono::microseconds kLongestWait(10);
  const auto begun = std::chrono::steady_clock::now();
  if (!policy_.pays_off(begun)) return false;
  while (!device_->default_stream_idle()) {
    const auto waited = std::chrono::steady_clock::now() - begun;
    if (waited < kLongestWait) continue;
    policy_.note_loss(waited);
    return false;
  }
  return true;
}

bool DeviceContext::run(Program& program, Stream stream, bool suits_persistent_kernel,
                        Recording& recording) {
  if (policy_.pays_off(std::chrono::steady_clock::now()) && suits_persistent_kernel &&
      stream == Stream::unordered) {
    const bool was_running = device_->run_persistent(program, policy_.idle_timeout().count());
    policy_.note_persistent_run(was_running);
    return was_running;
  }
  stop_persistent_kernel();
  device_->replay(program, stream, recording);
  return false;
}

void DeviceContext::run_again(Program& program, Stream stream) {
  stop_persistent_kernel();
  device_->launch(program, stream);
}

void DeviceContext::stop_persistent_kernel() {
  policy_.note_stop();
  device_->stop_persistent();
}

Proxy& DeviceContext::proxy(Network& network) {
  if (!proxy_) proxy_ = make_proxy(network, nic_config_of(settings_, false), Proxy::kMpiCalls);
  return *proxy_;
}

PmlProxy& DeviceContext::pml_proxy(PmlMailbox& mailbox, Network& network,
                                   const AddressBook& addresses) {
  if (pml_proxy_) return *pml_proxy_;
  return pml_proxy_.emplace(mailbox, network, addresses, *device_, peer_info_.site.numa,
                            peer_info_.uplink.rate);
}

std::unique_ptr<Proxy> DeviceContext::make_proxy(Network& network, const NicConfig& nic_config,
                                                 uint64_t proxy_id) {
  uses_network_ = true;
  return std::make_unique<Proxy>(network, nic_config, proxy_id, *device_, topology_,
                                 peer_info_.site, peer_info_.uplink.rate, settings_,
                                 job_.ranks_on_node);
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
  // Memory from cudaMalloc cannot outlive its context, so the same allocation means the same one.
  if (home.shareable && home.id == last_served_) return true;
  if (!device_->alive()) return false;
  last_served_ = home.id;
  return true;
}

void DeviceContext::reclaim() {
  if (!device_->has_unreclaimed()) return;
  if (has_persistent_kernel()) stop_persistent_kernel();
  device_->reclaim();
}

void DeviceContext::collect_garbage() {
  constexpr int kIdleCollections = 4;
  imports_.sweep();
  if (!device_->alive()) return retire();
  if (is_poisoned()) return;
  pool_.trim(kIdleCollections);
  device_->finish_frees();
  exports_.keep_within_bound(*device_, sharers_);

  sharers_ = 1;
  control_.for_each_peer([&](const PeerInfo& peer) {
    if (!peer.gone.load(std::memory_order_relaxed)) {
      sharers_ += peer.device.uuid == peer_info_.device.uuid ? 1 : 0;
    } else if (queue_.empty()) {
      // A queued call might still need what the peer has sent, so this waits for an empty queue.
      link_cache_.disconnect(peer);
      if (peer_access_) peer_access_->forget(peer.access);
    }
  });
}

}  // namespace gpucoll
