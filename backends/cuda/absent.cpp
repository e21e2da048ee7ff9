// Takes the place of the CUDA backend in a build without CUDA.

#include "backends/cuda/cuda.hpp"

namespace gpucoll {

std::unique_ptr<Backend> make_cuda_backend() { return nullptr; }

}  // namespace gpucoll
