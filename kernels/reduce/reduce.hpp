// Reduces two packs, for every combination of element type and operation.
//
// The type and operation are chosen at run time, by a branch that a whole launch takes the same
// way. That keeps the executor to one kernel per protocol, and costs little: a warp that moves data
// at the speed of memory has hundreds of idle cycles per pack.
#pragma once

#include <cstring>

#include "kernels/program/program.hpp"
#include "kernels/reduce/order.hpp"

namespace gpucoll {
namespace reduction {

/// Applies `fold(a, b)`, which updates `a`, to each pair of elements.
template <class T, class Fold>
GPUCOLL_INLINE Pack each(Pack left, Pack right, Fold fold) {
  constexpr int kCount = sizeof(Pack) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)
  T a[kCount];
  T b[kCount];
  memcpy(a, &left, sizeof(Pack));
  memcpy(b, &right, sizeof(Pack));
  GPUCOLL_UNROLL
  for (int i = 0; i < kCount; ++i) fold(a[i], b[i]);
  memcpy(&left, a, sizeof(Pack));
  return left;
}

/// The arithmetic is done in `Wide`. For integers that type is unsigned, so that overflow wraps.
template <class T, class Wide = T>
GPUCOLL_INLINE Pack arithmetic(int op, Pack x, Pack y) {
  if (op == GPUCOLL_SUM)
    return each<T>(x, y, [](T& a, const T& b) {
      a = static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
    });
  return each<T>(x, y, [](T& a, const T& b) {
    a = static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
  });
}

template <class T>
GPUCOLL_INLINE Pack extreme(int op, Pack x, Pack y) {
  if (op == GPUCOLL_MIN) return each<T>(x, y, [](T& a, const T& b) { a = extreme_of(a, b, true); });
  return each<T>(x, y, [](T& a, const T& b) { a = extreme_of(a, b, false); });
}

template <class T>
GPUCOLL_INLINE Pack logical(int op, Pack x, Pack y) {
  // Bit n of the table is the result when n of the two operands are true.
  const unsigned table = op == GPUCOLL_LAND ? 0b100 : op == GPUCOLL_LOR ? 0b110 : 0b010;
  return each<T>(x, y, [=](T& a, const T& b) { a = T((table >> ((a != 0) + (b != 0))) & 1U); });
}

/// Signed integers use the unsigned code for every operation except minimum and maximum.
template <class Signed, class Unsigned>
GPUCOLL_INLINE Pack integer(bool is_signed, int op, Pack x, Pack y) {
  if (op <= GPUCOLL_PROD) return arithmetic<Unsigned, decltype(Unsigned{} + 0U)>(op, x, y);
  if (op > GPUCOLL_MAX) return logical<Unsigned>(op, x, y);
  return is_signed ? extreme<Signed>(op, x, y) : extreme<Unsigned>(op, x, y);
}

template <class T, class Wide = T>
GPUCOLL_INLINE Pack floating(int op, Pack x, Pack y) {
  return op <= GPUCOLL_PROD ? arithmetic<T, Wide>(op, x, y) : extreme<T>(op, x, y);
}

/// MINLOC and MAXLOC. The result has the lowest index among the operands whose value is NaN or
/// compares equal to the extreme. MPI defines ties by equality, so -0 and +0 tie.
template <class Value, class Index>
GPUCOLL_INLINE Pack located(int op, Pack x, Pack y) {
  using T = Located<Value, Index>;
  return each<T>(x, y, [=](T& a, const T& b) {
    const Value best = extreme_of(a.value, b.value, op == GPUCOLL_MINLOC);
    // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself
    const auto wins = [=](Value value) { return value == best || value != value; };
    if (wins(b.value)) a.index = wins(a.value) ? extreme_of(a.index, b.index, true) : b.index;
    a.value = best;
  });
}

GPUCOLL_OUTLINE Pack any(int element, int op, Pack x, Pack y) {
  if (op == GPUCOLL_BAND) return {x.low & y.low, x.high & y.high};
  if (op == GPUCOLL_BOR) return {x.low | y.low, x.high | y.high};
  if (op == GPUCOLL_BXOR) return {x.low ^ y.low, x.high ^ y.high};
  const bool is_signed = element <= GPUCOLL_I64;
  switch (element) {
    case GPUCOLL_I8:
    case GPUCOLL_U8: return integer<int8_t, uint8_t>(is_signed, op, x, y);
    case GPUCOLL_I16:
    case GPUCOLL_U16: return integer<int16_t, uint16_t>(is_signed, op, x, y);
    case GPUCOLL_I32:
    case GPUCOLL_U32: return integer<int32_t, uint32_t>(is_signed, op, x, y);
    case GPUCOLL_I64:
    case GPUCOLL_U64: return integer<int64_t, uint64_t>(is_signed, op, x, y);
    case GPUCOLL_F16: return floating<Half, float>(op, x, y);
    case GPUCOLL_BF16: return floating<Bfloat, float>(op, x, y);
    case GPUCOLL_E4M3: return floating<E4m3, float>(op, x, y);
    case GPUCOLL_E5M2: return floating<E5m2, float>(op, x, y);
    case GPUCOLL_F32: return floating<float>(op, x, y);
    case GPUCOLL_F64: return floating<double>(op, x, y);
    case GPUCOLL_COMPLEX_F16: return arithmetic<Complex<Half>, Complex<float>>(op, x, y);
    case GPUCOLL_COMPLEX_F32: return arithmetic<Complex<float>>(op, x, y);
    case GPUCOLL_COMPLEX_F64: return arithmetic<Complex<double>>(op, x, y);
    case GPUCOLL_PAIR_I16_I32: return located<int16_t, int32_t>(op, x, y);
    case GPUCOLL_PAIR_I32_I32: return located<int32_t, int32_t>(op, x, y);
    case GPUCOLL_PAIR_I64_I32: return located<int64_t, int32_t>(op, x, y);
    case GPUCOLL_PAIR_F32_I32: return located<float, int32_t>(op, x, y);
    case GPUCOLL_PAIR_F64_I32: return located<double, int32_t>(op, x, y);
    case GPUCOLL_PAIR_F32_F32: return located<float, float>(op, x, y);
    default: return located<double, double>(op, x, y);
  }
}

}  // namespace reduction

/// A function call waits for all loads in flight, so sums of float and double are inlined.
GPUCOLL_INLINE Pack reduce(Reducer reducer, Pack x, Pack y) {
  if (reducer.element == GPUCOLL_F32 && reducer.op == GPUCOLL_SUM) {
    return reduction::arithmetic<float>(GPUCOLL_SUM, x, y);
  }
  if (reducer.element == GPUCOLL_F64 && reducer.op == GPUCOLL_SUM) {
    return reduction::arithmetic<double>(GPUCOLL_SUM, x, y);
  }
  return reduction::any(reducer.element, reducer.op, x, y);
}

}  // namespace gpucoll
