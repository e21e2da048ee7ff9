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
  return driver;
}

}  // namespace

const Driver* Driver::load() {
  static const std::optional<Driver> driver = open_driver();
  return driver ? &*driver : nullptr;
}

void Driver::check(CUresult result, const char* function) const {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  throw Error(Error::Kind::device,
              std::string(function) + " failed: " + (name ? name : std::to_string(result)));
}

}  // namespace gpucoll
