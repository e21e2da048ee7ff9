// Takes the place of the CUDA backend in a build without CUDA.

#include "backends/cuda/cuda.hpp"
#include "util/error.hpp"

namespace gpucoll {

std::unique_ptr<Backend> make_cuda_backend() { return nullptr; }

uintptr_t cuda_context(std::optional<int> /*ordinal*/) {
  throw Error(Error::Kind::device, "gpucoll was built without CUDA");
}

Storage cuda_allocate(uint64_t /*bytes*/) {
  throw Error(Error::Kind::device, "gpucoll was built without CUDA");
}

}  // namespace gpucoll
