#include "backends/cuda/driver.hpp"

#include <utility>

#include "util/error.hpp"

namespace gpucoll {
namespace {

std::optional<Driver> open_driver() {
  Driver driver;
  // Never closed: the application's own use of CUDA may outlast gpucoll's.
  driver.library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver.library == nullptr) return std::nullopt;
  GPUCOLL_DRIVER_FUNCTIONS(GPUCOLL_RESOLVE)
  GPUCOLL_RESOLVE(cuStreamGetCaptureInfo_v2)
  driver.cuStreamGetGreenCtx = reinterpret_cast<decltype(driver.cuStreamGetGreenCtx)>(
      dlsym(driver.library, "cuStreamGetGreenCtx"));
  return driver;
}

}  // namespace

const Driver* Driver::load() {
  static const std::optional<Driver> driver = open_driver();
  return driver ? &*driver : nullptr;
}

uint64_t Driver::capture_of(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  GPUCOLL_CU(*this, cuStreamGetCaptureInfo_v2, stream, &status, &id, nullptr, nullptr, nullptr);
  return status == CU_STREAM_CAPTURE_STATUS_NONE ? 0 : id + 1;
}

void Driver::copy_and_wait(std::span<const Copy2d> copies, CUstream stream) const {
  for (const Copy2d& copy : copies) {
    if (copy.rows == 1) {
      GPUCOLL_CU(*this, cuMemcpyAsync, copy.to, copy.from, copy.bytes, stream);
      continue;
    }
    CUDA_MEMCPY2D rows{};  // NOLINT(*-enum-default-initialization): set below
    rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    rows.srcDevice = copy.from;
    rows.srcPitch = copy.from_pitch;
    rows.dstDevice = copy.to;
    rows.dstPitch = copy.to_pitch;
    rows.WidthInBytes = copy.bytes;
    rows.Height = copy.rows;
    GPUCOLL_CU(*this, cuMemcpy2DAsync, &rows, stream);
  }
  GPUCOLL_CU(*this, cuStreamSynchronize, stream);
}

/// Only a query of the legacy stream reveals a green context, and that query would invalidate a
/// capture on a blocking stream. So a thread asks once for each context, and never during such a
/// capture, which a green context cannot have.
std::optional<CUdevice> Driver::green_device() const {
  thread_local std::pair<CUcontext, unsigned long long> known;
  thread_local void* green = nullptr;
  decltype(known) current;
  if (cuStreamGetGreenCtx == nullptr || cuCtxGetCurrent(&current.first) != CUDA_SUCCESS ||
      current.first == nullptr)
    return std::nullopt;
  cuCtxGetId(current.first, &current.second);
  if (std::exchange(known, current) != current) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    green = nullptr;
    if (cuStreamGetCaptureInfo_v2(CU_STREAM_LEGACY, &status, nullptr, nullptr, nullptr, nullptr) ==
        CUDA_SUCCESS)
      cuStreamGetGreenCtx(CU_STREAM_LEGACY, &green);
  }
  if (green == nullptr) return std::nullopt;
  CUdevice device = 0;
  GPUCOLL_CU(*this, cuCtxGetDevice, &device);
  return device;
}

bool Driver::ready(CUresult answer, const char* function) const {
  if (answer == CUDA_ERROR_NOT_READY) return false;
  check(answer, function);
  return true;
}

void Driver::check(CUresult result, const char* function) const {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  throw Error(Error::Kind::device,
              std::string(function) + " failed: " + (name ? name : std::to_string(result)));
}

}  // namespace gpucoll
