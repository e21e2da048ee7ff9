#include "kernels/cuda/driver.hpp"

#include "kernels/error.hpp"

namespace gpucoll {
namespace {

std::optional<Driver> open_driver() {
  Driver driver;
  // Never closed: the application's own use of CUDA may outlast gpucoll's.
  driver.library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver.library == nullptr) return std::nullopt;
  GPUCOLL_DRIVER_FUNCTIONS(GPUCOLL_RESOLVE)
  GPUCOLL_RESOLVE(cuStreamGetCaptureInfo_v2)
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
