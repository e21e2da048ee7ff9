// A stand-in for libcuda, so that gpucoll's CUDA backend runs without a GPU. Each process has a GPU
// of its own, with one context. Kernels run on the CPU machine, before their launch returns.

#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "backends/cpu/cpu.hpp"
#include "backends/cpu/grid.hpp"
#include "kernels/program/occupy.hpp"
#include "tests/faults/device_memory.hpp"
#include "tests/faults/injector.hpp"
#include "tests/faults/pretence.hpp"
#include "util/error.hpp"

using namespace gpucoll;
namespace memory = test::device_memory;
using test::pretence;

test::Pretence test::pretence;

namespace {

/// What streams, events, the module and the context all point to.
char anything;

template <class Handle>
CUresult make(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&anything);
  return CUDA_SUCCESS;
}

template <class T>
CUresult answer(T* place, std::type_identity_t<T> value) {
  *place = value;
  return CUDA_SUCCESS;
}

thread_local int pushed_contexts = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

std::mutex pinned_mutex;
std::map<CUdeviceptr, uint64_t> pinned_ids;

CUresult allocate_pinned(void** address, size_t bytes) {
  static uint64_t last_id = 0;
  const std::lock_guard lock(pinned_mutex);
  *address = std::aligned_alloc(256, round_up(bytes, 256));
  pinned_ids[reinterpret_cast<CUdeviceptr>(*address)] = ++last_id;
  return CUDA_SUCCESS;
}

uint64_t pinned_id(CUdeviceptr address) {
  const std::lock_guard lock(pinned_mutex);
  return pinned_ids.contains(address) ? pinned_ids.at(address) : 0;
}

/// Names a call that would get in the way of the application's other work on a real GPU.
void check_manners(std::string_view name) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  const bool waits = among({"cuMemFree", "cuMemFreeHost", "cuMemHostUnregister",
                            "cuIpcCloseMemHandle", "cuModuleLoadData", "cuModuleUnload"});
  const bool unsafe = waits || among({"cuMemAlloc", "cuMemHostAlloc", "cuMemHostRegister",
                                      "cuStreamSynchronize", "cuStreamQuery", "cuEventQuery"});
  if (waits && pretence.runs_kernel)
    std::fputs(fmt::format("{} waits for a kernel\n", name).c_str(), stderr);
  if (unsafe && pretence.captures && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
    std::fputs(fmt::format("{} spoils a capture\n", name).c_str(), stderr);
}

template <class T>
T& parameter(void** parameters, int index = 0) {
  return *static_cast<T*>(parameters[index]);
}

void run_program(Program program) {
  if (!std::exchange(program.unattended, false)) return run_grid(program);
  Launcher launcher(program.host_flags, program.launch_state);
  run_grid_to_end(program, launcher);
}

CUresult run_kernel(CUfunction function, unsigned columns, unsigned rows, unsigned threads,
                    void** parameters) {
  const memory::Access access;
  const std::string_view name = reinterpret_cast<const char*>(function);
  if (name == "gpucoll_copy") {
    for (const Transfer& one : std::span(parameter<TransferBatch>(parameters).transfers, rows)) {
      const std::optional target = memory::find(one.to.origin);
      if (!pretence.loses_writes || !target || !target->imported) copy_on_host(one);
    }
  } else if (name == "gpucoll_occupy") {
    *parameter<OccupyArgs>(parameters).missed = pretence.runs_kernel ? 1 : 0;
  } else if (name == "gpucoll_upload_args") {
    const UploadArgs& upload_args = parameter<UploadArgs>(parameters);
    std::copy_n(upload_args.packs, threads, upload_args.to);
  } else if (name == "gpucoll_signal_proxy") {
    HostFlags& host_flags = *parameter<HostFlags*>(parameters);
    const std::atomic_ref proxy_job(host_flags.proxy_job);
    proxy_job = parameter<uint32_t>(parameters, 1);
    while (proxy_job != 0 && std::atomic_ref(host_flags.abort) == 0) std::this_thread::yield();
  } else if (name == "gpucoll_persistent") {
    for (unsigned block = 0; block < columns; ++block)
      run_persistent_block(parameter<PersistentArgs>(parameters), block, columns);
  } else {
    run_program(parameter<Program>(parameters));
  }
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, size_t bytes) {
  const memory::Access access;
  std::memcpy(to, from, bytes);
  return CUDA_SUCCESS;
}

CUresult copy_rows(const CUDA_MEMCPY2D& rows) {
  const memory::Access access;
  for (size_t row = 0; row < rows.Height; ++row) {
    std::memcpy(reinterpret_cast<void*>(rows.dstDevice + row * rows.dstPitch),
                reinterpret_cast<void*>(rows.srcDevice + row * rows.srcPitch), rows.WidthInBytes);
  }
  return CUDA_SUCCESS;
}

CUresult open_mapping(CUdeviceptr* address, const CUipcMemHandle& handle) {
  memory::Block block{};
  std::memcpy(&block, &handle, sizeof block);
  *address = pretence.loses_mappings ? memory::allocate(block.bytes)
                                     : memory::map(block.segment, block.bytes, true);
  if (*address == 0) return CUDA_ERROR_INVALID_VALUE;
  ++pretence.open_mappings;
  return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr address) {
  return memory::release(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void describe(const memory::Block& block, CUpointer_attribute name, void* value) {
  const auto put = [&](auto given) { std::memcpy(value, &given, sizeof given); };
  switch (name) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return put(CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_CONTEXT: return put(&anything);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return put(block.id);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return put(block.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return put(block.bytes);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return put(1);
    default: return put(0);
  }
}

int attribute(CUdevice_attribute name) {
  switch (name) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 4;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 9;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 2'619'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: return getpid();
    default: return 0;
  }
}

}  // namespace

// Defines a function that may be made to fail, under the name that gpucoll asks for.
#define ANYWHERE(name, parameters, ...)                                                          \
  extern "C" CUresult name parameters {                                                          \
    return test::fails(#name) ? CUDA_ERROR_OUT_OF_MEMORY : [&]() -> CUresult { __VA_ARGS__; }(); \
  }
#define IN_CONTEXT(name, parameters, ...)                                                        \
  extern "C" CUresult name parameters {                                                          \
    if (pushed_contexts == 0) return CUDA_ERROR_INVALID_CONTEXT;                                 \
    check_manners(std::string_view(#name));                                                      \
    return test::fails(#name) ? CUDA_ERROR_OUT_OF_MEMORY : [&]() -> CUresult { __VA_ARGS__; }(); \
  }

// NOLINTBEGIN(readability-named-parameter, readability-inconsistent-declaration-parameter-name)

extern "C" CUresult cuGetErrorName(CUresult error, const char** name) {
  return answer(name, error == CUDA_ERROR_OUT_OF_MEMORY     ? "CUDA_ERROR_OUT_OF_MEMORY"
                      : error == CUDA_ERROR_INVALID_CONTEXT ? "CUDA_ERROR_INVALID_CONTEXT"
                                                            : "CUDA_ERROR_INVALID_VALUE");
}

ANYWHERE(cuCtxGetCurrent, (CUcontext * context),
         return pushed_contexts > 0 ? make(context) : answer(context, nullptr))
ANYWHERE(cuCtxGetId, (CUcontext, unsigned long long* id), return answer(id, 1))
ANYWHERE(cuCtxPushCurrent, (CUcontext), ++pushed_contexts; return CUDA_SUCCESS)
IN_CONTEXT(cuCtxPopCurrent, (CUcontext * context), --pushed_contexts; return make(context))
IN_CONTEXT(cuCtxGetDevice, (CUdevice * device), return answer(device, 0))
ANYWHERE(cuDeviceGet, (CUdevice * device, int), return answer(device, 0))
ANYWHERE(cuDeviceGetCount, (int* count), return answer(count, 1))
ANYWHERE(cuDeviceGetAttribute, (int* value, CUdevice_attribute name, CUdevice),
         return answer(value, attribute(name)))
ANYWHERE(cuDeviceGetP2PAttribute, (int* value, CUdevice_P2PAttribute, CUdevice, CUdevice),
         return answer(value, 1))
ANYWHERE(cuDeviceGetUuid_v2, (CUuuid * uuid, CUdevice),
         return answer(uuid, std::bit_cast<CUuuid>(std::array{getpid(), 0, 0, 0})))
ANYWHERE(cuDevicePrimaryCtxRetain, (CUcontext * context, CUdevice), return make(context))
ANYWHERE(cuDevicePrimaryCtxRelease, (CUdevice), return CUDA_SUCCESS)
ANYWHERE(cuDevicePrimaryCtxGetState, (CUdevice, unsigned*, int* active), return answer(active, 1))
ANYWHERE(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode * mode),
         std::swap(*mode, capture_mode);
         return CUDA_SUCCESS)

IN_CONTEXT(cuMemAlloc, (CUdeviceptr * address, size_t bytes),
           return pretence.full ? CUDA_ERROR_OUT_OF_MEMORY
                                : answer(address, memory::allocate(bytes)))
IN_CONTEXT(cuMemFreeAsync, (CUdeviceptr address, CUstream), return release(address))
IN_CONTEXT(cuMemGetInfo, (size_t * free, size_t* total),
           return answer(free, *total = size_t{1} << 36))
IN_CONTEXT(cuMemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream),
           return copy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes))
IN_CONTEXT(cuMemcpy2DAsync, (const CUDA_MEMCPY2D* rows, CUstream), return copy_rows(*rows))
IN_CONTEXT(cuMemFree, (CUdeviceptr address), return release(address))
IN_CONTEXT(cuMemHostAlloc, (void** address, size_t bytes, unsigned),
           return allocate_pinned(address, bytes))
IN_CONTEXT(cuMemFreeHost, (void* address), std::free(address); return CUDA_SUCCESS)
IN_CONTEXT(cuMemHostRegister, (void*, size_t, unsigned), return CUDA_SUCCESS)
IN_CONTEXT(cuMemHostUnregister, (void*), return CUDA_SUCCESS)
IN_CONTEXT(cuMemHostGetDevicePointer, (CUdeviceptr * view, void* host, unsigned),
           return answer(view, reinterpret_cast<CUdeviceptr>(host)))
IN_CONTEXT(cuMemcpyHtoDAsync, (CUdeviceptr to, const void* from, size_t bytes, CUstream),
           return copy(reinterpret_cast<void*>(to), from, bytes))
IN_CONTEXT(cuMemcpyDtoH, (void* to, CUdeviceptr from, size_t bytes),
           return copy(to, reinterpret_cast<void*>(from), bytes))
IN_CONTEXT(cuMemsetD8Async, (CUdeviceptr to, unsigned char value, size_t bytes, CUstream),
           const memory::Access access;
           std::memset(reinterpret_cast<void*>(to), value, bytes); return CUDA_SUCCESS)
ANYWHERE(cuPointerGetAttributes,
         (unsigned count, CUpointer_attribute* names, void** values, CUdeviceptr address),
         const std::optional block = memory::find(address);
         for (unsigned i = 0; block && i < count; ++i) describe(*block, names[i], values[i]);
         if (!block && names[0] == CU_POINTER_ATTRIBUTE_BUFFER_ID) *
             static_cast<uint64_t*>(values[0]) = pinned_id(address);
         return CUDA_SUCCESS)
IN_CONTEXT(cuIpcGetMemHandle, (CUipcMemHandle * handle, CUdeviceptr address),
           const std::optional block = memory::find(address);
           return block ? copy(handle, &*block, sizeof *block) : CUDA_ERROR_INVALID_VALUE)
IN_CONTEXT(cuIpcOpenMemHandle, (CUdeviceptr * address, CUipcMemHandle handle, unsigned),
           return open_mapping(address, handle))
IN_CONTEXT(cuIpcCloseMemHandle, (CUdeviceptr address), --pretence.open_mappings;
           return release(address))
IN_CONTEXT(cuFlushGPUDirectRDMAWrites,
           (CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope), return CUDA_SUCCESS)

IN_CONTEXT(cuStreamCreate, (CUstream * stream, unsigned), return make(stream))
IN_CONTEXT(cuStreamDestroy, (CUstream), return CUDA_SUCCESS)
IN_CONTEXT(cuStreamGetId, (CUstream, unsigned long long* id), return answer(id, 1))
IN_CONTEXT(cuStreamGetCaptureInfo_v2,
           (CUstream, CUstreamCaptureStatus* status, cuuint64_t*, CUgraph*, const CUgraphNode**,
            size_t*),
           return answer(status, CU_STREAM_CAPTURE_STATUS_NONE))
IN_CONTEXT(cuStreamQuery, (CUstream), return CUDA_SUCCESS)
IN_CONTEXT(cuStreamSynchronize, (CUstream), return CUDA_SUCCESS)
IN_CONTEXT(cuStreamWaitEvent, (CUstream, CUevent, unsigned), return CUDA_SUCCESS)
IN_CONTEXT(cuEventCreate, (CUevent * event, unsigned), return make(event))
IN_CONTEXT(cuEventDestroy, (CUevent), return CUDA_SUCCESS)
// Every other query finds work, so that gpucoll also takes the longer ways.
IN_CONTEXT(cuEventQuery, (CUevent), thread_local bool busy = false;
           return (busy = !busy) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS)
IN_CONTEXT(cuEventRecord, (CUevent, CUstream), return CUDA_SUCCESS)

IN_CONTEXT(cuModuleLoadData, (CUmodule * module, const void*),
           return pretence.lacks_code ? CUDA_ERROR_NO_BINARY_FOR_GPU : make(module))
IN_CONTEXT(cuModuleUnload, (CUmodule), return CUDA_SUCCESS)
IN_CONTEXT(cuModuleGetFunction, (CUfunction * function, CUmodule, const char* name),
           return answer(function, reinterpret_cast<CUfunction>(const_cast<char*>(name))))
IN_CONTEXT(cuFuncGetAttribute, (int* value, CUfunction_attribute, CUfunction),
           return answer(value, 90))
IN_CONTEXT(cuLaunchKernel,
           (CUfunction function, unsigned columns, unsigned rows, unsigned, unsigned threads,
            unsigned, unsigned, unsigned, CUstream, void** parameters, void**),
           return run_kernel(function, columns, rows, threads, parameters))
IN_CONTEXT(cuLaunchKernelEx,
           (const CUlaunchConfig* config, CUfunction function, void** parameters, void**),
           return run_kernel(function, config->gridDimX, config->gridDimY, config->blockDimX,
                             parameters))

// NOLINTEND(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
