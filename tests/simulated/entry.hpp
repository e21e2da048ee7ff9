// What the stand-in driver's entry points share: the current context, and how they are defined.
#pragma once

#include <cuda.h>

#include <type_traits>
#include <utility>

#include "tests/faults/injector.hpp"

namespace gpucoll::simulated {

/// The machine's GPU that the calling thread's context is on, or -1 if the thread has no context.
int current_gpu();

/// Names a call that would get in the way of the application's other work on a real GPU.
void check_manners(const char* name);

template <class T>
CUresult answer(T* place, std::type_identity_t<T> value) {
  *place = std::move(value);
  return CUDA_SUCCESS;
}

}  // namespace gpucoll::simulated

// Defines a function that may be made to fail, under the name that gpucoll asks for.
#define ANYWHERE(name, parameters, ...)                                                          \
  extern "C" CUresult name parameters {                                                          \
    return test::fails(#name) ? CUDA_ERROR_OUT_OF_MEMORY : [&]() -> CUresult { __VA_ARGS__; }(); \
  }
#define IN_CONTEXT(name, parameters, ...)                                                        \
  extern "C" CUresult name parameters {                                                          \
    if (current_gpu() < 0) return CUDA_ERROR_INVALID_CONTEXT;                                    \
    check_manners(#name);                                                                        \
    return test::fails(#name) ? CUDA_ERROR_OUT_OF_MEMORY : [&]() -> CUresult { __VA_ARGS__; }(); \
  }
