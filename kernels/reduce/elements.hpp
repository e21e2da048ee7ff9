// Element types that C++ lacks, with one definition for device code and one for the host.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#else
#include "kernels/reduce/minifloat.hpp"
#endif

#include <cstring>

#include "kernels/program/base.hpp"

namespace gpucoll {

#ifdef __CUDACC__
using Half = __half;
#elif defined(__FLT16_MAX__)
using Half = _Float16;
#else
using Half = Minifloat<uint16_t, 10, 0x7bff, 0x7c00>;  // Clang before 15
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

/// The bit layout of a float type. `kLast` is the greatest bit pattern that is not a NaN.
template <gpucoll_element kName, class Signed, int kMantissa, Signed kLast>
struct EncodedAs {
  using Bits = Signed;
  static constexpr uint8_t kElement = kName;
  static constexpr int kMantissaBits = kMantissa;
  static constexpr Signed kLastNumber = kLast;
};

template <class T>
struct Encoding;
template <>
struct Encoding<E4m3> : EncodedAs<GPUCOLL_E4M3, int8_t, 3, 0x7e> {};
template <>
struct Encoding<E5m2> : EncodedAs<GPUCOLL_E5M2, int8_t, 2, 0x7c> {};
template <>
struct Encoding<Half> : EncodedAs<GPUCOLL_F16, int16_t, 10, 0x7c00> {};
template <>
struct Encoding<Bfloat> : EncodedAs<GPUCOLL_BF16, int16_t, 7, 0x7f80> {};
template <>
struct Encoding<float> : EncodedAs<GPUCOLL_F32, int32_t, 23, 0x7f800000> {};
template <>
struct Encoding<double> : EncodedAs<GPUCOLL_F64, int64_t, 52, 0x7ff0000000000000> {};

/// A replacement for `std::bit_cast`, which device code may not call.
template <class To, class From>
GPUCOLL_INLINE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

/// Calls `visit` with a null pointer whose type is that of the floating-point `element`.
template <class Visit>
GPUCOLL_INLINE auto with_real_type(int element, Visit visit) {
  switch (element) {
    case GPUCOLL_F16: return visit(static_cast<Half*>(nullptr));
    case GPUCOLL_BF16: return visit(static_cast<Bfloat*>(nullptr));
    case GPUCOLL_E4M3: return visit(static_cast<E4m3*>(nullptr));
    case GPUCOLL_E5M2: return visit(static_cast<E5m2*>(nullptr));
    case GPUCOLL_F32: return visit(static_cast<float*>(nullptr));
    default: return visit(static_cast<double*>(nullptr));
  }
}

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
