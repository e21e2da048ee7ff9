// The element types that C++ lacks, or that it has only on one of the two machines.
#pragma once

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include "kernels/plan/base.hpp"

namespace gpucoll {

#ifdef __CUDACC__
using Half = __half;
#elif defined(__FLT16_MAX__)
using Half = _Float16;
#else
using Half = __fp16;  // Clang before 15
#endif

template <class Real>
struct Complex {
  Real re;
  Real im;

  template <class Other>
  GPUCOLL_INLINE explicit operator Complex<Other>() const {
    return {Other(re), Other(im)};
  }

  GPUCOLL_INLINE Complex operator+(const Complex& other) const {
    return {re + other.re, im + other.im};
  }

  GPUCOLL_INLINE Complex operator*(const Complex& other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
};

/// An operand of MINLOC and MAXLOC.
template <class Value, class Index>
struct Located {
  Value value;
  Index index;
};

}  // namespace gpucoll
