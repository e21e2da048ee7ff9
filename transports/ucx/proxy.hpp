// The proxy: an endpoint's side of the links that leave the node.
//
// These links keep nothing between calls. Each call divides one arena among its own, so memory does
// not grow with the number of peers. A receive is posted for every free slot, which lets the NIC
// write straight to it, and takes the place of credits.
#pragma once

#include <unordered_set>

#include "transports/ucx/network.hpp"
#include "transports/ucx/slots.hpp"

namespace gpucoll {

class Proxy {
 public:
  static constexpr uint64_t kArenaBytes = 16 * kMiB;
  static constexpr int kMaxChannels = 16;
  /// LL has one channel, and its slots always lie in host memory.
  static constexpr int kFlaggedLinks = 16;

  /// The occasions that a process has once, whatever its teams.
  static constexpr uint64_t kMpiCalls = 0;
  static constexpr uint64_t kSharedStreams = 1;

  /// Opens the outlet's data workers, unless another proxy has. Its peers give the same `occasion`.
  Proxy(Network& network, const NicConfig& nic_config, uint64_t occasion, Device& device,
        const Topology& topology, const Site& gpu, const gpucoll_settings& settings,
        int ranks_on_node);
  ~Proxy();
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;

  /// Its NICs, and where its slots lie and why.
  [[nodiscard]] const std::string& describe() const { return description_; }

  [[nodiscard]] bool has_device_slots() const { return on_gpu_; }

  /// A program's `index`-th link to another node.
  [[nodiscard]] Link link(int index, Protocol protocol, int channels, uint32_t slot_bytes) const;

  /// Before a program's first launch. Both must last until it is done. `tag` names the call.
  void start(const Program& program, std::span<const Flow> flows, uint64_t tag);
  /// Returns whether every chunk has come and gone. Nothing is sent before its first call.
  bool progress();
  /// See `Network::drain`.
  void drain();
  /// Gives up what is left.
  void stop();

 private:
  void hand_over_queues();

  Network& network_;
  uint64_t occasion_;
  std::deque<DataWorker>* data_workers_ = nullptr;
  std::unordered_set<uint64_t> invited_;
  Device& device_;
  std::string description_;
  Storage counters_;
  Storage flagged_;
  ProxyOp op_;
  bool on_gpu_;
  bool flushes_;
  std::vector<std::shared_ptr<void>> registrations_;
  Network::Clock::time_point begun_;
  std::span<const Flow> flows_;
  std::list<ChunkQueue> waiting_;  ///< for a data worker
};

}  // namespace gpucoll
