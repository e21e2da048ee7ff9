// Minimum and maximum of floats, with the semantics of IEEE 754-2019's `minimum` and `maximum`: any
// NaN gives NaN, and -0 is less than +0. The resulting NaN always has the same bits, so the order
// of the operands never affects the result.
#pragma once

#include <type_traits>

#include "kernels/reduce/elements.hpp"

namespace gpucoll {

/// Maps a float's bits to a key: a signed integer of the same size, in the same order.
template <class T>
struct FloatOrder {
  using Key = typename Encoding<T>::Bits;

  /// All bits but the sign: a NaN in every format, and the one that CUDA's arithmetic produces.
  static constexpr Key kNan = static_cast<Key>((uint64_t{1} << (8 * sizeof(Key) - 1)) - 1);

  static GPUCOLL_INLINE bool is_nan(Key bits) { return (bits & kNan) > Encoding<T>::kLastNumber; }

  /// A NaN gets the lowest key in a minimum and the highest in a maximum, so that it propagates.
  static GPUCOLL_INLINE Key key_of(Key bits, bool minimum) {
    if (is_nan(bits)) return minimum ? static_cast<Key>(~kNan) : kNan;
    return flip(bits);
  }

  static GPUCOLL_INLINE Key bits_of(Key key) { return is_nan(flip(key)) ? kNan : flip(key); }

  static GPUCOLL_INLINE Key extreme(Key a, Key b, bool minimum) {
    if (is_nan(a) || is_nan(b)) return kNan;
    return (flip(b) < flip(a)) == minimum ? b : a;
  }

 private:
  /// Inverts the magnitude of a negative float, whose bit pattern falls as its value rises.
  static GPUCOLL_INLINE Key flip(Key bits) {
    return bits < 0 ? static_cast<Key>(bits ^ kNan) : bits;
  }
};

/// The lesser or the greater of two integers or floats.
template <class T>
GPUCOLL_INLINE T extreme_of(T a, T b, bool minimum) {
  if constexpr (std::is_integral_v<T>) {
    return (b < a) == minimum ? b : a;
  } else {
    using Bits = typename Encoding<T>::Bits;
    return same_bits<T>(FloatOrder<T>::extreme(same_bits<Bits>(a), same_bits<Bits>(b), minimum));
  }
}

}  // namespace gpucoll
