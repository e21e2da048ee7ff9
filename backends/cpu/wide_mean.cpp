#include "backends/cpu/wide_mean.hpp"

#include <tuple>

#include "kernels/reduce/mean.hpp"

namespace gpucoll {
namespace {

/// A half has 11 significant bits, and a float has 13 more.
constexpr int kMaxRanksInFloat = 1 << 13;
/// A bfloat16 has the range of a float. After this factor, sums fit and subnormals stay exact.
constexpr float kHeadroom = 0.5F / kMaxRanksInFloat;

/// The application's buffers need not be aligned.
template <class From, class To, class Convert>
void convert_each(const void* from, void* to, uint64_t count, Convert convert) {
  for (uint64_t i = 0; i < count; ++i) {
    From given;
    std::memcpy(&given, static_cast<const std::byte*>(from) + i * sizeof given, sizeof given);
    const To converted = convert(given);
    std::memcpy(static_cast<std::byte*>(to) + i * sizeof converted, &converted, sizeof converted);
  }
}

}  // namespace

gpucoll_element wide_element(int element, int ranks) {
  if (element == GPUCOLL_F64) return kPartialMean;
  return element == GPUCOLL_F32 || ranks > kMaxRanksInFloat ? GPUCOLL_F64 : GPUCOLL_F32;
}

void widen_means(Reducer reducer, gpucoll_element wide, int ranks, const void* narrow,
                 uint64_t bytes, void* widened) {
  with_real_type(reducer.element, [&]<class T>(T* /*type*/) {
    const uint64_t count = bytes / sizeof(T);
    const auto weight = static_cast<double>(ranks);
    if (wide == kPartialMean) {
      convert_each<double, PartialMean>(narrow, widened, count, [=](double mean) {
        return PartialMean{mean, weight};
      });
    } else if (wide == GPUCOLL_F64) {
      convert_each<T, double>(narrow, widened, count,
                              [=](const T& mean) { return static_cast<float>(mean) * weight; });
    } else {
      convert_each<T, float>(narrow, widened, count, [=](const T& mean) {
        return static_cast<float>(mean) * (static_cast<float>(weight) * kHeadroom);
      });
    }
  });
}

void narrow_means(Reducer reducer, gpucoll_element wide, uint32_t divisor, void* narrow,
                  uint64_t bytes, const void* widened) {
  with_real_type(reducer.element, [&]<class T>(T* /*type*/) {
    const uint64_t count = bytes / sizeof(T);
    if (wide == kPartialMean) {
      // Only in a prefix sum does a result have fewer ranks than the divisor.
      convert_each<PartialMean, double>(widened, narrow, count, [=](PartialMean part) {
        return part.mean * (part.ranks / divisor);
      });
    } else if (wide == GPUCOLL_F64) {
      convert_each<double, T>(widened, narrow, count, [=](double sum) {
        return static_cast<T>(static_cast<float>(sum / divisor));
      });
    } else {
      convert_each<float, T>(widened, narrow, count, [=](float sum) {
        return static_cast<T>(sum / (static_cast<float>(divisor) * kHeadroom));
      });
    }
  });
}

void merge_means(std::span<const PartialMean> in, PartialMean* in_out) {
  for (PartialMean one : in) {
    PartialMean other = *in_out;
    if (std::tie(one.ranks, one.mean) > std::tie(other.ranks, other.mean)) std::swap(one, other);
    const auto total = static_cast<float>(one.ranks + other.ranks);
    ElementMean<double> mean{};
    mean.take(true, static_cast<float>(one.ranks), total, one.mean);
    mean.take(false, static_cast<float>(other.ranks), total, other.mean);
    *in_out++ = {mean.result(total, 0), one.ranks + other.ranks};
  }
}

}  // namespace gpucoll
