// The mean of a node's floats, from a switch that can only add them up in their own type.
//
// Each rank stages its input twice, times two powers of two. The first copy is magnified, so that
// no subnormal number reaches the switch's adders. The second is shrunken, so that its sum cannot
// overflow, and crosses the links only where the first sum has.
#pragma once

#include "kernels/reduce/mean.hpp"

namespace gpucoll {

template <class T>
struct SwitchMean {
  static constexpr Real<T> kPrecision = uint64_t{2} << Encoding<T>::kMantissaBits;
  /// The switch adds halves in `float`, where none of them is subnormal.
  static constexpr Real<T> kMagnified = std::is_same_v<T, Half> ? 1 : kPrecision;
  static constexpr Real<T> kShrunken = 0.5 / kMaxRanks;

  static GPUCOLL_INLINE Pack times(Pack pack, Real<T> factor) {
    return reduction::each<T>(pack, pack, [=](T& a, const T& b) {
      a = static_cast<T>(static_cast<Real<T>>(b) * factor);
    });
  }

  /// From the switch's sum of one of the copies, and this rank's own term of it. A mean that
  /// differs from that term by less than the sum's rounding error is taken to be that term, which
  /// keeps equal values exact in whatever order the switch adds.
  static GPUCOLL_INLINE Pack mean(Pack sum, Pack own, int members, Real<T> factor) {
    const auto count = static_cast<Real<T>>(members);
    const Real<T> error = (sizeof(T) < sizeof(float) ? 1 : count / 2 + 2) / kPrecision;
    return reduction::each<T>(sum, own, [=](T& a, const T& b) {
      const Real<T> quotient = static_cast<Real<T>>(a) / count;
      const auto term = static_cast<Real<T>>(b);
      const Real<T> scaled = std::fabs(quotient - term) < error * std::fabs(term) ? term : quotient;
      a = static_cast<T>(is_finite(scaled) ? saturated<T>(scaled * (1 / factor)) : scaled);
    });
  }

  static GPUCOLL_INLINE bool all_finite(Pack pack) {
    bool finite = true;
    reduction::each<T>(
        pack, pack, [&](T& a, const T& /*same*/) { finite &= is_finite(static_cast<Real<T>>(a)); });
    return finite;
  }

  static GPUCOLL_INLINE Pack finite_or(Pack first, Pack second) {
    return reduction::each<T>(first, second, [](T& a, const T& b) {
      if (!is_finite(static_cast<Real<T>>(a))) a = b;
    });
  }
};

}  // namespace gpucoll
