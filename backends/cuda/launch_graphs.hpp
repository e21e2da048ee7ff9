// Launches a program that runs again and again as a CUDA graph of one kernel. The driver encodes a
// graph's launch only once, which makes each later launch about 3 us shorter.
#pragma once

#include "backends/cuda/module.hpp"

namespace gpucoll {

class LaunchGraphs {
 public:
  LaunchGraphs(std::shared_ptr<const Context> context, const Module& module)
      : context_(std::move(context)), module_(module) {}

  /// Returns whether the program has a graph, or is due to get one.
  bool is_due(Recording& recording) const;
  /// Returns false if no graph can be made. The context must be current.
  bool launch(const Program& program, CUstream stream, Recording& recording);

 private:
  /// Graphs are never destroyed while the device is open. A new program takes over the graph that
  /// has been unused for the longest time.
  struct Graph {
    uint64_t serial = 0;  ///< of the recording that owns it
    uint64_t last_use = 0;
    std::shared_ptr<CUgraphExec_st> executable;
    std::shared_ptr<CUgraph_st> definition;
    CUgraphNode node = nullptr;
  };

  [[nodiscard]] bool has_graph(const Recording& recording) const {
    return recording.serial != 0 && graphs_[recording.index].serial == recording.serial;
  }
  void record(const Program& program, Graph& graph);

  const std::shared_ptr<const Context> context_;
  const Module& module_;
  uint64_t clock_ = 0;
  std::array<Graph, 32> graphs_;
};

}  // namespace gpucoll
