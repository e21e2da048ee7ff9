// An endpoint: all that a process keeps for one CUDA context. Every team on that context shares it.
#pragma once

#include "core/call/piece.hpp"
#include "core/context/link_cache.hpp"
#include "core/context/mappings.hpp"
#include "core/context/persistent_kernel_policy.hpp"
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
  DeviceContext(std::unique_ptr<Device> device, const Site& site, const Topology& topology,
                ShmControl& control, Exports& exports, const gpucoll_settings& settings,
                const gpucoll_job& job);

  [[nodiscard]] Device& device() const { return *device_; }
  /// Staging needs only the device and the pool. All else needs the kernels.
  void load_kernels();
  [[nodiscard]] bool has_kernels() const { return peer_access_.has_value(); }
  [[nodiscard]] int peer_info_index() const { return peer_info_index_; }
  /// The endpoints on this GPU, this one included, as last counted.
  [[nodiscard]] int sharers() const { return sharers_; }
  [[nodiscard]] const Site& site() const { return peer_info_.site; }
  Pool& pool() { return pool_; }
  RunQueue& queue() { return queue_; }

  /// Whether calls come so quickly that a kernel on standby pays, and nothing on the default stream
  /// stands in its way.
  bool clear_for_standby();
  /// Starts or resumes a program, on standby if it may be and that pays. Returns whether that has
  /// saved a launch.
  bool run(Program& program, Stream stream, bool may_stand_by);
  /// Whether the last program went to a kernel on standby.
  [[nodiscard]] bool stands_by() const { return policy_.standing(); }
  void dismiss();
  void note_end() { policy_.note_end(PersistentKernelPolicy::Clock::now()); }

  [[nodiscard]] const PeerInfo& peer_info() const { return peer_info_; }
  /// For MPI calls.
  LinkCache& link_cache() { return link_cache_; }
  /// Throws unless kernels can use the device memory of a card. It must come before `import`.
  void require_access_to(const PeerInfo& peer);
  const Storage& import(const ShmSegment& owner, const BufferExport& offer,
                        std::span<const Block> blocks);

  /// For the MPI calls of teams that have no outlet of their own. Made on first use.
  Proxy& proxy(Network& network);
  std::unique_ptr<Proxy> make_proxy(Network& network, const NicConfig& nic_config,
                                    uint64_t occasion);
  [[nodiscard]] bool uses_network() const { return uses_network_; }

  /// Where kernels find the runs of a piece's datatype, if they need more than the first.
  const Run* runs_of(const Piece& piece) const;

  /// For the links of another card on this device.
  LinkCache make_link_cache(PeerInfo& peer_info, int ranks_on_node);

  /// Whether its context is still the one that an allocation names.
  bool serves(const Allocation& home);
  /// Tells the peers that the context is gone.
  void retire() const;
  void mark_broken() const { peer_info_.broken = true; }
  [[nodiscard]] bool broken() const { return peer_info_.broken.load(std::memory_order_relaxed); }
  /// Gives up what is no longer needed.
  void collect_garbage();
  /// See `Device::reclaim`.
  void reclaim();

  /// That of the teams which share theirs.
  std::weak_ptr<StreamResources> shared_stream_resources;
  bool lacks_code = false;  ///< the build has none for its GPU

 private:
  std::unique_ptr<Device> device_;
  const Topology& topology_;
  ShmControl& control_;
  const gpucoll_settings& settings_;
  const int rank_on_node_;
  const int ranks_on_node_;
  int peer_info_index_;
  PeerInfo& peer_info_;
  Exports& exports_;
  Imports imports_;
  std::optional<PeerAccess> peer_access_;
  LinkCache link_cache_;
  std::unique_ptr<Proxy> proxy_;
  bool uses_network_ = false;
  Pool pool_;
  RunQueue queue_;
  PersistentKernelPolicy policy_;
  int sharers_ = 1;
  uint64_t last_served_ = 0;
};

}  // namespace gpucoll
