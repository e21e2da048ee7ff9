#include "backends/cuda/launch_graphs.hpp"

#include <algorithm>

#include "util/error.hpp"

namespace gpucoll {
namespace {

/// A program that has lost its graph waits this long, so that too many programs do not take the
/// graphs from each other at every launch.
constexpr int kLaunchesAfterLoss = 64;

}  // namespace

bool LaunchGraphs::is_due(Recording& recording) const {
  if (has_graph(recording)) return true;
  if (recording.serial != 0) recording = {.plain_launches = kLaunchesAfterLoss};
  if (recording.plain_launches == 0) return true;
  --recording.plain_launches;
  return false;
}

bool LaunchGraphs::launch(const Program& program, CUstream stream, Recording& recording) {
  if (!has_graph(recording)) {
    const auto oldest = std::ranges::min_element(graphs_, {}, &Graph::last_use);
    recording.serial = ++clock_;
    recording.index = static_cast<int>(oldest - graphs_.begin());
    oldest->serial = 0;
    try {
      record(program, *oldest);
    } catch (const std::exception&) {
      return false;  // If the cause is more than a lack of memory, the plain launch reports it.
    }
    oldest->serial = recording.serial;
  }
  Graph& graph = graphs_[recording.index];
  graph.last_use = ++clock_;
  GPUCOLL_CU(context_->driver, cuGraphLaunch, graph.executable.get(), stream);
  return true;
}

void LaunchGraphs::record(const Program& program, Graph& graph) {
  const Driver& cu = context_->driver;
  void* parameter = const_cast<Program*>(&program);
  CUDA_KERNEL_NODE_PARAMS node{};
  node.func = module_.kernel(kernel_for(program));
  node.gridDimX = program.channels;
  node.blockDimX = program.threads;
  node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1;
  node.kernelParams = &parameter;
  if (graph.executable) {
    GPUCOLL_CU(cu, cuGraphExecKernelNodeSetParams, graph.executable.get(), graph.node, &node);
    return;
  }
  CUgraph definition = nullptr;
  GPUCOLL_CU(cu, cuGraphCreate, &definition, 0);
  graph.definition = own(context_, definition,
                         [](const Driver& driver, CUgraph owned) { driver.cuGraphDestroy(owned); });
  GPUCOLL_CU(cu, cuGraphAddKernelNode, &graph.node, definition, nullptr, 0, &node);
  CUgraphExec executable = nullptr;
  GPUCOLL_CU(cu, cuGraphInstantiateWithFlags, &executable, definition, 0);
  graph.executable = own_until_idle(
      context_, executable,
      [](const Driver& driver, CUgraphExec owned) { driver.cuGraphExecDestroy(owned); });
}

}  // namespace gpucoll
