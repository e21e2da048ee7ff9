// The accumulator for averages of floats, which takes the weighted mean of a step's sources.
#pragma once

#include <cmath>

#include "kernels/reduce/accumulator.hpp"

namespace gpucoll {

/// The type in which arithmetic on `T` is done.
template <class T>
using Real = std::conditional_t<sizeof(T) < sizeof(float), float, T>;

/// False for NaN too.
template <class T>
GPUCOLL_INLINE bool is_finite(T value) {
  return std::fabs(value) < static_cast<T>(INFINITY);
}

/// Clamps `value` to the finite range of `T`, so that rounding to `T` cannot give an infinity.
template <class T>
GPUCOLL_INLINE Real<T> saturated(Real<T> value) {
  using Bits = typename Encoding<T>::Bits;
  const auto largest =
      static_cast<Real<T>>(same_bits<T>(static_cast<Bits>(Encoding<T>::kLastNumber - 1)));
  return std::fabs(value) > largest ? std::copysign(largest, value) : value;
}

/// The greatest power of two whose product with `total` is less than one. Weights that are scaled
/// by this factor add up to less than one, so the weighted sum cannot overflow.
GPUCOLL_INLINE float downscale(float total) {
  return same_bits<float>(0x7e800000U - (same_bits<uint32_t>(total) & 0x7f800000U));
}

/// The mean of one 8- or 16-bit float element. The mean of equal values is exact, because `float`
/// holds their weighted sum exactly, or with an error that the final rounding to `T` removes.
template <class T, bool kShort = sizeof(T) < sizeof(float)>
class ElementMean {
 public:
  GPUCOLL_INLINE void take(bool first, float ranks, float total, T value) {
    const float term = ranks * downscale(total) * static_cast<float>(value);
    sum_ = first ? term : sum_ + term;
  }

  [[nodiscard]] GPUCOLL_INLINE T result(float total, uint32_t dither) const {
    const float mean = sum_ / (total * downscale(total));
    return static_cast<T>(dither != 0 ? dithered(mean, dither) : mean);
  }

 private:
  /// Adds `dither` / 2^32 of a unit in the last place of `T` to the magnitude, and truncates.
  static GPUCOLL_INLINE float dithered(float value, uint32_t dither) {
    constexpr int kMantissaBits = Encoding<T>::kMantissaBits;
    constexpr int kDropped = Encoding<float>::kMantissaBits - kMantissaBits;
    constexpr uint32_t kBias = (1U << (8 * sizeof(T) - 2 - kMantissaBits)) - 1;
    // The subnormals of `T` have the same spacing as its smallest normal numbers, so a subnormal is
    // shifted into that range, rounded, and shifted back.
    const auto min_normal = same_bits<float>((128 - kBias) << Encoding<float>::kMantissaBits);
    const float lift = std::fabs(value) < min_normal ? min_normal : 0;
    const uint32_t bits =
        same_bits<uint32_t>(std::fabs(value) + lift) + (dither >> (32 - kDropped));
    const float size = same_bits<float>(bits >> kDropped << kDropped) - lift;
    return is_finite(value) ? std::copysign(size, value) : value;
  }

  float sum_;
};

/// `float` and `double` have no wider type that is fast on every GPU. So a second, scaled-down sum
/// replaces the first if that overflows, and equal inputs are detected and returned unchanged.
template <class T>
class ElementMean<T, false> {
 public:
  GPUCOLL_INLINE void take(bool first, float ranks, float total, T value) {
    const T weight = ranks;
    const T scaled_weight = ranks * downscale(total);
    sum_ = first ? weight * value : std::fma(weight, value, sum_);
    scaled_ = first ? scaled_weight * value : std::fma(scaled_weight, value, scaled_);
    common_ = first || value == common_ ? value : 0;
  }

  [[nodiscard]] GPUCOLL_INLINE T result(float total, uint32_t /*dither*/) const {
    const bool fits = is_finite(sum_);
    const T mean = (fits ? sum_ : scaled_) / (fits ? total : total * downscale(total));
    return std::fabs(common_) > 0 ? common_ : is_finite(scaled_) ? saturated<T>(mean) : mean;
  }

 private:
  T sum_;
  T scaled_;
  T common_;  ///< the value of all sources so far, or zero if they differ
};

template <class T>
class Mean {
 public:
  GPUCOLL_INLINE void take(const Formula& formula, int source, Pack pack) {
    take(formula, source, pack, source == 0);
  }

  /// For callers that do not start with source 0: `first` marks the first source taken.
  GPUCOLL_INLINE void take(const Formula& formula, int source, Pack pack, bool first) {
    const float ranks = formula.ranks(source);
    const float total = formula.total_ranks();
    T elements[kCount];
    memcpy(elements, &pack, sizeof(Pack));
    GPUCOLL_UNROLL
    for (int i = 0; i < kCount; ++i) means_[i].take(first, ranks, total, elements[i]);
  }

  [[nodiscard]] GPUCOLL_INLINE Pack result(const Formula& formula) const {
    const uint32_t dither = formula.weights != nullptr ? formula.weights->dither : 0;
    // Branching once for the whole pack keeps the cost of dithering out of ordinary rounding.
    if (sizeof(T) < sizeof(float) && dither != 0) return round(formula.total_ranks(), dither);
    return round(formula.total_ranks(), 0);
  }

 private:
  static constexpr int kCount = sizeof(Pack) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)

  [[nodiscard]] GPUCOLL_INLINE Pack round(float total, uint32_t dither) const {
    T elements[kCount];
    GPUCOLL_UNROLL
    for (int i = 0; i < kCount; ++i) elements[i] = means_[i].result(total, dither);
    return same_bits<Pack>(elements);
  }

  ElementMean<T> means_[kCount] = {};
};

}  // namespace gpucoll
