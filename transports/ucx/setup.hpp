// Decides which data workers a proxy uses and where its slots lie, and makes those workers.
#pragma once

#include "transports/ucx/network.hpp"
#include "transports/ucx/slots.hpp"

namespace gpucoll {

class ProxySetup {
 public:
  /// If the workers are new and the slots lie on the GPU, this waits for running kernels.
  ProxySetup(Network& network, const NicConfig& nic_config, Device& device,
             const Topology& topology, const Site& gpu, const gpucoll_settings& settings,
             int ranks_on_node);

  [[nodiscard]] std::deque<DataWorker>& data_workers() const { return *data_workers_; }
  [[nodiscard]] const SlotChoice& slots() const { return slots_; }
  [[nodiscard]] int numa() const { return nics_.numa; }
  /// Returns whether a kernel could see a signal's effect before the put that came before it.
  [[nodiscard]] bool needs_read_back() const;
  /// Describes the NICs, and where the slots are and why.
  [[nodiscard]] std::string describe() const;

 private:
  [[nodiscard]] std::deque<DataWorker> make_data_workers() const;
  [[nodiscard]] std::pair<std::unique_ptr<Worker>, DataWorker::Setup> make_home(
      const std::string& devices) const;
  [[nodiscard]] SlotChoice slots_for(const Worker::Abilities& abilities) const;
  [[nodiscard]] bool is_gpu() const { return info_.pci != 0; }
  [[nodiscard]] bool is_stand_in() const { return settings_.virtual_nic != 0; }

  Network& network_;
  const NicConfig& nic_config_;
  const DeviceInfo& info_;
  const gpucoll_settings& settings_;
  int ranks_on_node_;
  Topology usable_;  ///< with only the NICs that this rank may use
  NicChoice nics_;
  std::string names_;  ///< as in UCX_NET_DEVICES; empty to leave the choice to UCX
  std::deque<DataWorker>* data_workers_ = nullptr;
  SlotChoice slots_{};
};

}  // namespace gpucoll
