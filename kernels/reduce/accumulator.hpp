// Accumulators: each folds one pack of every source of a step, in their order.
//
// The protocols take the kind as a template argument, so that an ordinary reduction pays nothing
// for the other.
#pragma once

#include "kernels/reduce/scale.hpp"

namespace gpucoll {

/// What a step computes.
struct Formula {
  Reducer reducer;
  uint8_t scaled = kScalesNothing;
  const Scale* scale = nullptr;

  [[nodiscard]] GPUCOLL_INLINE bool is_refined(int sources) const {
    return scaled != kScalesNothing || (sources > 1 && reducer.widens());
  }
};

class Pairwise {
 public:
  GPUCOLL_INLINE void take(const Formula& formula, int source, Pack pack) {
    value_ = source == 0 ? pack : reduce(formula.reducer, value_, pack);
  }

  [[nodiscard]] GPUCOLL_INLINE Pack result(const Formula& /*formula*/) const { return value_; }

 private:
  Pack value_{};
};

/// Scales, and sums short floats in `float`. A scaled source is rounded first, as it is when it is
/// sent, so that all ranks get the same bits.
class Refined {
 public:
  GPUCOLL_INLINE void take(const Formula& formula, int source, Pack pack) {
    if (source == formula.scaled) pack = scaled(formula.reducer.element, *formula.scale, pack);
    if (!formula.reducer.widens()) return plain_.take(formula, source, pack);
    each(formula, pack, [=](float& sum, auto& element) {
      sum = source == 0 ? static_cast<float>(element) : sum + static_cast<float>(element);
    });
  }

  GPUCOLL_INLINE Pack result(const Formula& formula) {
    const bool divides = formula.scaled == kScalesResult;
    Pack pack = plain_.result(formula);
    if (!formula.reducer.widens()) {
      return divides ? scaled(formula.reducer.element, *formula.scale, pack) : pack;
    }
    if (divides) {
      GPUCOLL_UNROLL
      for (float& sum : sums_) sum /= static_cast<float>(formula.scale->divisor);
    }
    each(formula, pack, []<class T>(float& sum, T& element) { element = static_cast<T>(sum); });
    return pack;
  }

 private:
  template <class T, class Visit>
  GPUCOLL_INLINE void each_as(Pack& pack, Visit visit) {
    constexpr int kCount = sizeof(Pack) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)
    T elements[kCount];
    memcpy(elements, &pack, sizeof(Pack));
    GPUCOLL_UNROLL
    for (int i = 0; i < kCount; ++i) visit(sums_[i], elements[i]);
    memcpy(&pack, elements, sizeof(Pack));
  }

  template <class Visit>
  GPUCOLL_INLINE void each(const Formula& formula, Pack& pack, Visit visit) {
    switch (formula.reducer.element) {
      case GPUCOLL_F16: return each_as<Half>(pack, visit);
      case GPUCOLL_BF16: return each_as<Bfloat>(pack, visit);
      case GPUCOLL_E4M3: return each_as<E4m3>(pack, visit);
      default: return each_as<E5m2>(pack, visit);
    }
  }

  Pairwise plain_;
  float sums_[sizeof(Pack)] = {};
};

}  // namespace gpucoll
