// Host versions of the 8- and 16-bit float formats. Like CUDA's, they round to nearest even.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace gpucoll {

/// `kLargest` encodes the largest finite number. Larger numbers are encoded as `kOverflow`.
template <class Bits, int kMantissaBits, Bits kLargest, Bits kOverflow>
class Minifloat {
 public:
  Minifloat() = default;

  explicit Minifloat(float value) : bits(std::isnan(value) ? kNan : encode(std::fabs(value))) {
    if (!std::isnan(value) && std::signbit(value)) bits |= kSign;
  }

  explicit operator float() const { return std::copysign(decode(bits & kNan), 1 - (bits & kSign)); }

  Bits bits;

 private:
  static constexpr int kSign = 1 << (8 * sizeof(Bits) - 1);
  static constexpr int kNan = kSign - 1;
  static constexpr int kOne = 1 << kMantissaBits;
  static constexpr int kMinExponent = 2 - kSign / kOne / 2;

  /// A carry out of the mantissa increments the exponent, so rounding up needs no special case.
  static int encode(float value) {
    if (std::isinf(value)) return kOverflow;
    const int exponent = std::max(std::ilogb(value), kMinExponent);
    const auto units = static_cast<int>(std::lrint(std::ldexp(value, kMantissaBits - exponent)));
    return std::min<int>((exponent - kMinExponent) * kOne + units, kOverflow);
  }

  static float decode(int code) {
    if (code > kLargest) return code % kOne == 0 ? INFINITY : NAN;
    const int steps = std::max(code / kOne - 1, 0);
    return std::ldexp(static_cast<float>(code - steps * kOne),
                      steps + kMinExponent - kMantissaBits);
  }
};

}  // namespace gpucoll
