// The node that gpucoll-info describes: the local one, or one from a topology file.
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
  std::vector<Gpu> gpus{};  ///< the GPUs visible to CUDA, in the order of their ordinals
  bool real = false;        ///< false if it was loaded from a file
};

/// Inspects the local node, which creates a CUDA context on each GPU.
Machine find_machine();

/// Loads a topology file. Its GPUs are assumed to be H100s apart from their links. From Hopper on,
/// they have multicast if they are on an NVSwitch.
Machine load_machine(const std::string& path, bool mps);

/// A simulated job on identical nodes, whose ranks are assigned to the GPUs round-robin.
class Job {
 public:
  /// Throws if the machine has no usable GPU.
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
