// An accumulator reduces one pack from each source of a step, in the order of the sources.
//
// The protocols take the accumulator as a template argument, so that an ordinary reduction pays
// nothing for scaling or wide accumulation.
#pragma once

#include "kernels/reduce/scale.hpp"

namespace gpucoll {

/// What a step computes.
struct Formula {
  Reducer reducer;
  uint8_t scaled = kScalesNothing;
  const Scale* scale = nullptr;
  const Weights* weights = nullptr;  ///< set only if `scaled` is `kAveragesByWeight`

  [[nodiscard]] GPUCOLL_INLINE bool averages() const {
    return scaled == kAverages || scaled == kAveragesByWeight;
  }
  [[nodiscard]] GPUCOLL_INLINE float ranks(int source) const {
    return weights != nullptr ? weights->ranks[source] : 1;
  }
  [[nodiscard]] GPUCOLL_INLINE float total_ranks() const {
    return weights != nullptr ? weights->total : static_cast<float>(scale->divisor);
  }

  [[nodiscard]] GPUCOLL_INLINE bool needs_wide_accumulate(int sources) const {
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

/// Like `Pairwise`, but divides the result if the step finishes an average of integers.
class Dividing : public Pairwise {
 public:
  [[nodiscard]] GPUCOLL_INLINE Pack result(const Formula& formula) const {
    const Pack sum = Pairwise::result(formula);
    return formula.scaled == kScalesResult ? scaled(formula.reducer.element, *formula.scale, sum)
                                           : sum;
  }
};

/// Sums 8- and 16-bit floats in `float`. `T` may be wider than `Shortest`, which sizes the storage.
template <class Shortest>
class Widening {
 public:
  template <class T = Shortest>
  GPUCOLL_INLINE void take(const Formula& /*formula*/, int source, Pack pack) {
    each<T>(pack, [=](float& sum, T& element) {
      sum = source == 0 ? static_cast<float>(element) : sum + static_cast<float>(element);
    });
  }

  template <class T = Shortest>
  GPUCOLL_INLINE Pack result(const Formula& /*formula*/) {
    return each<T>({}, [](float& sum, T& element) { element = static_cast<T>(sum); });
  }

 private:
  template <class T>
  static constexpr int kCount = sizeof(Pack) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)

  template <class T, class Visit>
  GPUCOLL_INLINE Pack each(Pack pack, Visit visit) {
    T elements[kCount<T>];
    memcpy(elements, &pack, sizeof(Pack));
    GPUCOLL_UNROLL
    for (int i = 0; i < kCount<T>; ++i) visit(sums_[i], elements[i]);
    memcpy(&pack, elements, sizeof(Pack));
    return pack;
  }

  float sums_[kCount<Shortest>] = {};
};

/// Acts as `Dividing` or `Widening`, as the formula needs. A premultiplied source is rounded to its
/// own type before it is added, just as when it is sent to a peer, so all ranks get the same bits.
class WideAccumulate {
 public:
  GPUCOLL_INLINE void take(const Formula& formula, int source, Pack pack) {
    if (source == formula.scaled) pack = scaled(formula.reducer.element, *formula.scale, pack);
    if (!formula.reducer.widens()) return plain_.take(formula, source, pack);
    switch (formula.reducer.element) {
      case GPUCOLL_F16: return wide_.take<Half>(formula, source, pack);
      case GPUCOLL_BF16: return wide_.take<Bfloat>(formula, source, pack);
      case GPUCOLL_E4M3: return wide_.take<E4m3>(formula, source, pack);
      default: return wide_.take<E5m2>(formula, source, pack);
    }
  }

  GPUCOLL_INLINE Pack result(const Formula& formula) {
    if (!formula.reducer.widens()) return plain_.result(formula);
    switch (formula.reducer.element) {
      case GPUCOLL_F16: return wide_.result<Half>(formula);
      case GPUCOLL_BF16: return wide_.result<Bfloat>(formula);
      case GPUCOLL_E4M3: return wide_.result<E4m3>(formula);
      default: return wide_.result<E5m2>(formula);
    }
  }

 private:
  Dividing plain_;
  Widening<E5m2> wide_;
};

}  // namespace gpucoll
