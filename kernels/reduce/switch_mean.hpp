// Averages a node's floats with NVLS, although the switch can only sum them in their own type.
//
// Each rank stages two copies of its input, each scaled by a power of two. The first is scaled up,
// so that no subnormal number reaches the switch's adders. The second is scaled down, so that its
// sum cannot overflow, and is read only where the first sum has overflowed.
#pragma once

#include "kernels/reduce/mean.hpp"

namespace gpucoll {

template <class T>
struct SwitchMean {
  static constexpr Real<T> kPrecision = uint64_t{2} << Encoding<T>::kMantissaBits;
  /// `Half` needs no scaling up: the switch adds it in `float`, where no half is subnormal.
  static constexpr Real<T> kMagnified = std::is_same_v<T, Half> ? 1 : kPrecision;
  static constexpr Real<T> kShrunken = 0.5 / kMaxRanks;

  static GPUCOLL_INLINE Pack times(Pack pack, Real<T> factor) {
    return reduction::each<T>(pack, pack, [=](T& a, const T& b) {
      a = static_cast<T>(static_cast<Real<T>>(b) * factor);
    });
  }

  /// Computes the mean from the switch's `sum` of one copy and this rank's `own` term of that sum.
  /// A mean that differs from the own term by less than the sum's rounding error is replaced by
  /// that term, which keeps the mean of equal values exact in whatever order the switch adds.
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
