// Replaces cuda.cpp in a build without CUDA, or with a CUDA that is too old for NVLS.

#include "transports/nvls/object.hpp"
#include "util/error.hpp"

namespace gpucoll {

std::unique_ptr<MulticastObject> make_cuda_multicast(const DeviceInfo&, int, int, uint64_t) {
  throw Error(Error::Kind::device, "gpucoll was built without CUDA 12.2 or later");
}

}  // namespace gpucoll
