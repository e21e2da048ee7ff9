// What host and device code share: function annotations, limits, rounding and reductions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/program/reducer.h"

#ifdef __CUDACC__
#define GPUCOLL_ANYWHERE __host__ __device__
#define GPUCOLL_INLINE __device__ __forceinline__
#define GPUCOLL_OUTLINE static __device__ __noinline__
#define GPUCOLL_UNROLL _Pragma("unroll")
#define GPUCOLL_NO_UNROLL _Pragma("unroll 1")
#else
#define GPUCOLL_ANYWHERE
#define GPUCOLL_INLINE inline
#define GPUCOLL_OUTLINE inline
#define GPUCOLL_UNROLL
#define GPUCOLL_NO_UNROLL
#endif

namespace gpucoll {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint32_t kCacheLineBytes = 128;  // a GPU's

/// The limits on a team's ranks on one node, and on a rank's peers in one call. A call that exceeds
/// either is staged.
inline constexpr int kMaxRanks = 64;
inline constexpr int kMaxLinks = 256;
inline constexpr int kMaxChannels = 256;

GPUCOLL_ANYWHERE constexpr uint64_t ceil_div(uint64_t value, uint64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr uint64_t round_up(uint64_t value, uint64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

constexpr uint64_t round_down(uint64_t value, uint64_t multiple) {
  return value / multiple * multiple;
}

/// Sixteen bytes: the unit in which kernels load, reduce and store.
struct alignas(16) Pack {
  uint64_t low;
  uint64_t high;
};

struct Reducer {
  uint8_t element = GPUCOLL_NO_ELEMENT;
  uint8_t op = GPUCOLL_NO_OPERATOR;

  friend bool operator==(Reducer, Reducer) = default;

  /// The size of an element, padding included, or 1 if the reducer has no element type.
  [[nodiscard]] constexpr uint32_t element_bytes() const {
    constexpr uint8_t kBytes[] = {1, 2, 4, 8,  1, 2, 4,  8, 2,  2, 1,  1, 4,
                                  8, 4, 8, 16, 8, 8, 16, 8, 16, 8, 16, 1};
    static_assert(sizeof kBytes == GPUCOLL_NO_ELEMENT + 1);
    return kBytes[element];
  }

  [[nodiscard]] GPUCOLL_ANYWHERE constexpr bool has_reals() const {
    return element >= GPUCOLL_F16 && element <= GPUCOLL_F64;
  }

  /// Whether the reducer sums 8- or 16-bit floats, which are accumulated in `float`.
  [[nodiscard]] GPUCOLL_ANYWHERE constexpr bool widens() const {
    return op == GPUCOLL_SUM && element >= GPUCOLL_F16 && element <= GPUCOLL_E5M2;
  }
};

enum class Scaling : uint8_t { none, average, premultiplied };

/// What an average divides by, or a premultiplied sum multiplies by.
struct Scale {
  uint64_t factor;        ///< the bits of one element
  const void* factor_at;  ///< if not null, where to read the factor instead
  uint32_t divisor;       ///< zero in a premultiplied sum
};

struct Reduction {
  Reducer reducer;
  Scaling scaling = Scaling::none;
  Scale scale{};

  /// Whether steps pass on means rather than sums. An average of integers divides at the end.
  [[nodiscard]] bool takes_means() const {
    return scaling == Scaling::average && reducer.has_reals();
  }

  [[nodiscard]] bool needs_wide_accumulate() const {
    return scaling != Scaling::none || reducer.widens();
  }
};

/// The values of `BoundStep::scaled`. A smaller value is the index of a source to premultiply.
inline constexpr uint8_t kScalesNothing = 255;
inline constexpr uint8_t kScalesResult = 254;
inline constexpr uint8_t kAverages = 253;  ///< the step's sources are the inputs of all ranks
inline constexpr uint8_t kAveragesByWeight = 252;  ///< `Weights` follow the step's operands
inline constexpr uint8_t kStagesAverage = 251;     ///< for the switch: see `SwitchMean`

GPUCOLL_ANYWHERE constexpr bool scales_a_source(uint8_t scaled) { return scaled < kStagesAverage; }

}  // namespace gpucoll
