// Everything that a rank keeps for one CUDA context. All teams on that context share it, under the
// process's mutex.
#pragma once

#include "core/call/piece.hpp"
#include "core/context/link_cache.hpp"
#include "core/context/mappings.hpp"
#include "core/context/message_links.hpp"
#include "core/context/persistent_kernel_policy.hpp"
#include "core/context/pml_proxy.hpp"
#include "core/context/pool.hpp"
#include "core/context/run_queue.hpp"
#include "core/control/shm_control.hpp"
#include "transports/ucx/proxy.hpp"

namespace gpucoll {

class StreamResources;

inline NicConfig nic_config_of(const gpucoll_settings& settings, bool for_streams) {
  return {settings.net_devices != nullptr ? settings.net_devices : "", settings.traffic_class,
          for_streams};
}

class DeviceContext {
 public:
  DeviceContext(std::unique_ptr<Device> device, const Site& site, const Uplink& uplink,
                const Topology& topology, ShmControl& control, Exports& exports,
                const gpucoll_settings& settings, const gpucoll_job& job);

  [[nodiscard]] Device& device() const { return *device_; }
  Pool& pool() { return pool_; }
  /// Staging needs only the device and the pool. Everything else needs the kernels.
  void load_kernels();
  [[nodiscard]] bool has_kernels() const { return peer_access_.has_value(); }
  /// Returns whether loading has shown that the build has no code for this GPU.
  [[nodiscard]] bool lacks_code() const { return lacks_code_; }

  [[nodiscard]] const PeerInfo& peer_info() const { return peer_info_; }
  [[nodiscard]] int peer_info_index() const { return peer_info_index_; }
  /// Returns the number of device contexts on this GPU, this one included, as last counted.
  [[nodiscard]] int sharers() const { return sharers_; }
  RunQueue& queue() { return queue_; }

  /// Returns whether a persistent kernel pays off now, and the default stream has drained.
  bool may_use_persistent_kernel();
  /// Starts a program, on a persistent kernel if that is allowed and pays off. Returns whether a
  /// persistent kernel was already running, which has saved a launch.
  bool run(Program& program, Stream stream, bool suits_persistent_kernel, Recording& recording);
  /// Launches a program that has yielded, or that a persistent kernel has missed.
  void run_again(Program& program, Stream stream);
  [[nodiscard]] bool has_persistent_kernel() const { return policy_.is_running(); }
  void stop_persistent_kernel();
  void note_end_of_call() { policy_.note_end(std::chrono::steady_clock::now()); }

  /// Returns the links for MPI calls.
  LinkCache& link_cache() { return link_cache_; }
  /// Makes a separate set of links on this device, which peers find through `peer_info`.
  LinkCache make_link_cache(PeerInfo& peer_info, int ranks_on_node);
  /// Throws unless kernels can use a peer's device memory. Call this before `imports`.
  void require_access_to(const PeerInfo& peer) { peer_access_.value().require(peer.access); }
  Imports& imports() { return imports_; }
  /// Returns the proxy for the MPI calls of all teams that have no NIC configuration of their own.
  Proxy& proxy(Network& network);
  PmlProxy& pml_proxy(PmlMailbox& mailbox, Network& network, const AddressBook& addresses);
  std::unique_ptr<Proxy> make_proxy(Network& network, const NicConfig& nic_config,
                                    uint64_t proxy_id);
  MessageLinks& message_links() { return message_links_; }
  [[nodiscard]] bool uses_network() const { return uses_network_; }
  /// Returns the runs of a piece's datatype in device memory, or null if it has only one run.
  const Run* runs_of(const Piece& piece) const;
  /// Returns the resources of those teams that share theirs for stream calls.
  std::weak_ptr<StreamResources>& shared_stream_resources() { return shared_stream_resources_; }

  /// Returns false if the CUDA context of an allocation has been destroyed and made again.
  bool serves(const Allocation& home);
  /// Tells the peers that the context is gone.
  void retire() const { peer_info_.gone.store(true, std::memory_order_relaxed); }
  void poison() const { peer_info_.poisoned = true; }
  [[nodiscard]] bool is_poisoned() const {
    return peer_info_.poisoned.load(std::memory_order_relaxed);
  }
  /// See the methods of `Process` that have these names.
  void collect_garbage();
  void reclaim();

 private:
  std::unique_ptr<Device> device_;
  const Topology& topology_;
  ShmControl& control_;
  const gpucoll_settings& settings_;
  const gpucoll_job& job_;
  int peer_info_index_;
  PeerInfo& peer_info_;
  Exports& exports_;
  Imports imports_;
  std::optional<PeerAccess> peer_access_;
  LinkCache link_cache_;
  std::unique_ptr<Proxy> proxy_;
  MessageLinks message_links_{*device_};
  std::optional<PmlProxy> pml_proxy_;
  Pool pool_;
  RunQueue queue_;
  PersistentKernelPolicy policy_;
  std::weak_ptr<StreamResources> shared_stream_resources_;
  bool uses_network_ = false;
  bool lacks_code_ = false;
  int sharers_ = 1;
  uint64_t last_served_ = 0;
};

}  // namespace gpucoll
