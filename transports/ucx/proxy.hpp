// The proxy is a device context's CPU side of the links to other nodes.
//
// These links keep no state between calls. Each call divides one arena among its links, so memory
// does not grow with the number of peers. The arena is registered once, so a NIC can read and write
// any slot.
#pragma once

#include "transports/ucx/limits.hpp"
#include "transports/ucx/port.hpp"
#include "transports/ucx/setup.hpp"

namespace gpucoll {

class Proxy final : public CallProxy {
 public:
  /// The ids of the proxies that all teams share. Any other id belongs to one stream communicator.
  static constexpr uint64_t kMpiCalls = 0;
  static constexpr uint64_t kSharedStreams = 1;

  /// Proxies with the same `nic_config` share data workers. Proxies with the same `id` are peers.
  Proxy(Network& network, const NicConfig& nic_config, uint64_t id, Device& device,
        const Topology& topology, const Site& gpu, int nic_rate, const gpucoll_settings& settings,
        int ranks_on_node);
  ~Proxy() override;

  [[nodiscard]] const std::string& describe() const override { return description_; }
  [[nodiscard]] bool has_device_slots() const { return op_.device_slots; }

  [[nodiscard]] Link link(const LinkPlace& place, Protocol protocol, int channels,
                          uint32_t slot_bytes) const override;
  void start(const Program& program, std::span<const Flow> flows, uint64_t tag) override;
  bool progress() override;
  void stop() override;
  /// See `Network::drain`.
  void drain();

 private:
  void allocate(uint64_t arena_bytes, bool in_device, int numa);

  Network& network_;
  uint64_t id_;
  Device& device_;
  std::string description_;
  Storage counters_;
  Storage ll_slots_;
  Regions regions_;
  std::deque<Port> ports_;  ///< one for each data worker
  ProxyOp op_;
  bool needs_context_ = false;  ///< UCX may make CUDA calls for a transfer
  Network::Clock::time_point begun_;
  std::list<ChunkQueue> waiting_;  ///< queues that no data worker has taken yet
};

}  // namespace gpucoll
