// Takes the place of CUDA's multicast objects in a build without CUDA.

#include "transports/nvls/object.hpp"
#include "util/error.hpp"

namespace gpucoll {

std::unique_ptr<MulticastObject> make_cuda_multicast(const DeviceInfo&, int, int, uint64_t) {
  throw Error(Error::Kind::device, "gpucoll was built without CUDA");
}

}  // namespace gpucoll
