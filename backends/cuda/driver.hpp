// The CUDA driver, loaded at run time so that gpucoll also loads where there is none.
// Only `cuda_context` initialises it. Until then or the application's own use of CUDA, no memory is
// device memory.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <cstdint>
#include <new>
#include <optional>

#include "backends/device.hpp"

#define GPUCOLL_DRIVER_FUNCTIONS(X) \
  X(cuCtxEnablePeerAccess)          \
  X(cuCtxGetCurrent)                \
  X(cuCtxGetDevice)                 \
  X(cuCtxGetId)                     \
  X(cuCtxPopCurrent)                \
  X(cuCtxPushCurrent)               \
  X(cuDeviceGet)                    \
  X(cuDeviceGetAttribute)           \
  X(cuDeviceGetCount)               \
  X(cuDeviceGetP2PAttribute)        \
  X(cuDeviceGetUuid_v2)             \
  X(cuDevicePrimaryCtxRelease)      \
  X(cuDevicePrimaryCtxGetState)     \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuEventCreate)                  \
  X(cuEventDestroy)                 \
  X(cuEventQuery)                   \
  X(cuEventRecord)                  \
  X(cuFlushGPUDirectRDMAWrites)     \
  X(cuFuncGetAttribute)             \
  X(cuGetErrorName)                 \
  X(cuGraphAddKernelNode)           \
  X(cuGraphCreate)                  \
  X(cuGraphDestroy)                 \
  X(cuGraphExecDestroy)             \
  X(cuGraphExecKernelNodeSetParams) \
  X(cuGraphInstantiateWithFlags)    \
  X(cuGraphLaunch)                  \
  X(cuInit)                         \
  X(cuIpcCloseMemHandle)            \
  X(cuIpcGetMemHandle)              \
  X(cuIpcOpenMemHandle)             \
  X(cuLaunchKernel)                 \
  X(cuLaunchKernelEx)               \
  X(cuMemAlloc)                     \
  X(cuMemFree)                      \
  X(cuMemFreeAsync)                 \
  X(cuMemFreeHost)                  \
  X(cuMemGetInfo)                   \
  X(cuMemHostAlloc)                 \
  X(cuMemHostGetDevicePointer)      \
  X(cuMemHostRegister)              \
  X(cuMemHostUnregister)            \
  X(cuMemcpy2DAsync)                \
  X(cuMemcpyAsync)                  \
  X(cuMemcpyHtoDAsync)              \
  X(cuMemsetD8Async)                \
  X(cuModuleGetFunction)            \
  X(cuModuleLoadData)               \
  X(cuModuleUnload)                 \
  X(cuPointerGetAttributes)         \
  X(cuStreamCreateWithPriority)     \
  X(cuStreamDestroy)                \
  X(cuStreamGetId)                  \
  X(cuStreamQuery)                  \
  X(cuStreamSynchronize)            \
  X(cuStreamWaitEvent)              \
  X(cuThreadExchangeStreamCaptureMode)

// cuda.h maps each name to its current version, such as cuMemAlloc_v2, and members follow suit.
#define GPUCOLL_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(*-macro-parentheses)

/// Fills in a member of `driver`, or returns an empty optional.
#define GPUCOLL_SYMBOL(name) #name
#define GPUCOLL_RESOLVE(name)                                                               \
  driver.name =                                                                             \
      reinterpret_cast<decltype(driver.name)>(dlsym(driver.library, GPUCOLL_SYMBOL(name))); \
  if (driver.name == nullptr) return std::nullopt;

/// Calls a driver function, and throws an `Error` that names it if it fails.
#define GPUCOLL_CU(driver, function, ...) (driver).check((driver).function(__VA_ARGS__), #function)

namespace gpucoll {

struct Driver {
  void* library = nullptr;
  GPUCOLL_DRIVER_FUNCTIONS(GPUCOLL_DECLARE)

  /// Null on a machine without a driver.
  static const Driver* load();

  void check(CUresult result, const char* function) const;
  /// Reads the answer to a query of an event or a stream. "Not ready" is no error.
  [[nodiscard]] bool ready(CUresult answer, const char* function) const;
  /// Returns an id of the capture that a stream is part of, or zero if there is none.
  [[nodiscard]] uint64_t capture_of(CUstream stream) const;
  void copy_and_wait(std::span<const Copy2d> copies, CUstream stream) const;
  /// The GPU of the calling thread's context, if that is a green context.
  [[nodiscard]] std::optional<CUdevice> green_device() const;

  /// The version of CUDA 12, which all later drivers have too.
  CUresult (*cuStreamGetCaptureInfo_v2)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                        const CUgraphNode**, size_t*) = nullptr;
  /// Null before CUDA 12.4, which has no green contexts.
  CUresult (*cuStreamGetGreenCtx)(CUstream, void**) = nullptr;
};

/// Lets this thread allocate, query and synchronize without invalidating any thread's capture.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& driver) : driver_(driver) { exchange(); }
  ~RelaxedCapture() { exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  void exchange() { driver_.cuThreadExchangeStreamCaptureMode(&other_mode_); }

  const Driver& driver_;
  CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Makes a context current, and restores the caller's afterwards. All of gpucoll's work in a
/// context happens in such a scope, so none of that work invalidates a capture.
class ContextScope {
 public:
  ContextScope(const Driver& driver, CUcontext context)
      : ContextScope(driver, context, std::nothrow) {
    if (push_result_) driver.check(*push_result_, "cuCtxPushCurrent");
  }

  /// For clean-up, which continues even if the context cannot be entered.
  ContextScope(const Driver& driver, CUcontext context, std::nothrow_t /*unused*/)
      : driver_(driver), relaxed_(driver) {
    CUcontext current = nullptr;
    driver.cuCtxGetCurrent(&current);
    if (current != context) push_result_ = driver.cuCtxPushCurrent(context);
  }

  ~ContextScope() {
    CUcontext popped = nullptr;
    if (push_result_ == CUDA_SUCCESS) driver_.cuCtxPopCurrent(&popped);
  }

 private:
  const Driver& driver_;
  RelaxedCapture relaxed_;
  std::optional<CUresult> push_result_;  ///< empty if the context was current already
};

}  // namespace gpucoll
