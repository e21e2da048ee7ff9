// Multiplies or divides the elements of one pack, which are integers or real numbers.
#pragma once

#include "kernels/reduce/reduce.hpp"

namespace gpucoll {
namespace reduction {

/// Multiplication is done in the type `Product`, and division in the type `Quotient`.
template <class T, class Product = T, class Quotient = Product>
GPUCOLL_INLINE Pack scale_as(const Scale& scale, Pack pack) {
  if (scale.divisor != 0) {
    const auto divisor = static_cast<Quotient>(scale.divisor);
    return each<T>(pack, pack, [=](T& a, const T& b) {
      a = static_cast<T>(static_cast<Quotient>(b) / divisor);
    });
  }
  const void* given = scale.factor_at != nullptr ? scale.factor_at : &scale.factor;
  // NOLINTNEXTLINE(*-signed-char-misuse): int8_t is a number here, not a character
  const auto factor = static_cast<Product>(*static_cast<const T*>(given));
  return each<T>(pack, pack,
                 [=](T& a, const T& b) { a = static_cast<T>(static_cast<Product>(b) * factor); });
}

}  // namespace reduction

GPUCOLL_OUTLINE Pack scaled(int element, Scale scale, Pack pack) {
  using reduction::scale_as;
  switch (element) {
    case GPUCOLL_I8: return scale_as<int8_t, uint32_t, int32_t>(scale, pack);
    case GPUCOLL_I16: return scale_as<int16_t, uint32_t, int32_t>(scale, pack);
    case GPUCOLL_I32: return scale_as<int32_t, uint32_t, int32_t>(scale, pack);
    case GPUCOLL_I64: return scale_as<int64_t, uint64_t, int64_t>(scale, pack);
    case GPUCOLL_U8: return scale_as<uint8_t, uint32_t>(scale, pack);
    case GPUCOLL_U16: return scale_as<uint16_t, uint32_t>(scale, pack);
    case GPUCOLL_U32: return scale_as<uint32_t>(scale, pack);
    case GPUCOLL_U64: return scale_as<uint64_t>(scale, pack);
    case GPUCOLL_F16: return scale_as<Half, float>(scale, pack);
    case GPUCOLL_BF16: return scale_as<Bfloat, float>(scale, pack);
    case GPUCOLL_E4M3: return scale_as<E4m3, float>(scale, pack);
    case GPUCOLL_E5M2: return scale_as<E5m2, float>(scale, pack);
    case GPUCOLL_F32: return scale_as<float>(scale, pack);
    default: return scale_as<double>(scale, pack);
  }
}

}  // namespace gpucoll
