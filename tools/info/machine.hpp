// The node that gpucoll-info speaks of: this one, or one from a topology file.
#pragma once

#include "core/context/node_map.hpp"

namespace gpucoll::info {

struct Machine {
  struct Gpu {
    std::string name;
    Site site;
    DeviceInfo device;
    std::string failure{};  ///< why gpucoll's kernels cannot run on it
  };

  Topology topology;
  std::vector<Gpu> gpus{};  ///< that CUDA shows, in its order
  bool real = false;
};

/// Makes a context on each GPU.
Machine find_machine();

/// Its GPUs are taken to be H100s, with multicast if they are on an NVSwitch.
Machine load_machine(const std::string& path, bool mps);

/// A job on nodes that are all like one machine, whose ranks go round its GPUs.
class Job {
 public:
  /// Throws if it has no GPU.
  Job(const Machine& machine, int nodes, int ranks_per_node, const gpucoll_settings& settings);

  [[nodiscard]] const Cluster& cluster() const { return cluster_; }
  [[nodiscard]] const NodeMap& node_map() const { return node_map_; }
  [[nodiscard]] Hardware hardware() const;

 private:
  std::vector<PeerInfo> peer_infos_;
  Cluster cluster_;
  NodeMap node_map_;
};

}  // namespace gpucoll::info
