// The element types that C++ lacks, or that it has only on one of the two machines.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#else
#include "kernels/reduce/minifloat.hpp"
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

#ifdef __CUDACC__
using Bfloat = __nv_bfloat16;
using E4m3 = __nv_fp8_e4m3;
using E5m2 = __nv_fp8_e5m2;
#else
using Bfloat = Minifloat<uint16_t, 7, 0x7f7f, 0x7f80>;
using E4m3 = Minifloat<uint8_t, 3, 0x7e, 0x7e>;
using E5m2 = Minifloat<uint8_t, 2, 0x7b, 0x7b>;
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
