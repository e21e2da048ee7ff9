// The tools' wrappers around the CUDA runtime. A build without CUDA reports no GPU.
#pragma once

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#ifdef GPUCOLL_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace gpucoll::perf::gpu {

/// A node's GPUs. The default values describe a node without any.
struct Inventory {
  std::string memory = "host memory";  ///< or the name of this rank's GPU
  int gpus = 0;
  int multiprocessors = 0;
  bool mps = false;
};

#ifdef GPUCOLL_WITH_CUDA

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

inline int count() {
  int gpus = 0;
  return cudaGetDeviceCount(&gpus) == cudaSuccess ? gpus : 0;
}

/// Makes a context on one of the node's GPUs, if it has any.
inline Inventory select(int rank_on_node) {
  const int count = gpu::count();
  if (count == 0) return {};
  cudaDeviceProp properties{};
  check(cudaSetDevice(rank_on_node % count));
  check(cudaGetDeviceProperties(&properties, rank_on_node % count));
  // The first headers of CUDA 12 lack this attribute, and an older driver refuses it.
  constexpr int kMpsEnabled = 133;
  int mps = 0;
  if (cudaDeviceGetAttribute(&mps, static_cast<cudaDeviceAttr>(kMpsEnabled),
                             rank_on_node % count) != cudaSuccess)
    cudaGetLastError();
  return {properties.name, count, properties.multiProcessorCount, mps != 0};
}

inline std::shared_ptr<void> allocate(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

inline void copy(void* to, const void* from, size_t bytes) {
  check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  check(cudaDeviceSynchronize());
}

inline std::shared_ptr<void> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

inline void synchronize(void* stream) {
  check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

/// Captures what `enqueue` puts on the stream, and returns the executable graph.
inline std::shared_ptr<void> capture(void* stream, const std::function<void()>& enqueue) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(
      cudaStreamBeginCapture(static_cast<cudaStream_t>(stream), cudaStreamCaptureModeThreadLocal));
  enqueue();
  check(cudaStreamEndCapture(static_cast<cudaStream_t>(stream), &graph));
  check(cudaGraphInstantiate(&executable, graph, 0));
  check(cudaGraphDestroy(graph));
  return {executable, cudaGraphExecDestroy};
}

inline void launch(void* graph, void* stream) {
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), static_cast<cudaStream_t>(stream)));
}

/// Imitates an application: launches an empty kernel on the default stream, and waits for it.
void run_own_kernel();
/// Returns a function that launches an empty kernel, and polls host memory until that has run.
std::function<void()> make_empty_launch();

#else

[[noreturn]] inline void refuse() { throw std::logic_error("this build has no CUDA support"); }
inline int count() { return 0; }
inline Inventory select(int /*rank_on_node*/) { return {}; }
inline std::shared_ptr<void> allocate(size_t /*bytes*/) { refuse(); }
inline void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/) { refuse(); }
inline std::shared_ptr<void> make_stream() { refuse(); }
inline void synchronize(void* /*stream*/) { refuse(); }
inline std::shared_ptr<void> capture(void* /*stream*/, const std::function<void()>& /*enqueue*/) {
  refuse();
}
inline void launch(void* /*graph*/, void* /*stream*/) { refuse(); }
inline void run_own_kernel() { refuse(); }
inline std::function<void()> make_empty_launch() { refuse(); }

#endif

}  // namespace gpucoll::perf::gpu
