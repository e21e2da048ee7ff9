// Host arithmetic for an average of floats that a stock component reduces, in a wider type.
#pragma once

#include <span>

#include "kernels/program/base.hpp"

namespace gpucoll {

struct PartialMean {
  double mean;
  double ranks;  ///< how many ranks the mean covers
};

/// The element type that has the layout of `PartialMean`, and stands for it.
inline constexpr gpucoll_element kPartialMean = GPUCOLL_PAIR_F64_F64;

/// `float` or `double` if that sums `ranks` equal elements exactly, and otherwise `kPartialMean`.
gpucoll_element wide_element(int element, int ranks);

/// Turns `bytes` of the reducer's elements, each the mean of `ranks` inputs, into wide ones.
void widen_means(Reducer reducer, gpucoll_element wide, int ranks, const void* narrow,
                 uint64_t bytes, void* widened);
/// Turns the wide sum of all inputs, divided by `divisor`, back into the reducer's elements.
void narrow_means(Reducer reducer, gpucoll_element wide, uint32_t divisor, void* narrow,
                  uint64_t bytes, const void* widened);

/// The result does not depend on the order of the two operands, to the last bit.
void merge_means(std::span<const PartialMean> in, PartialMean* in_out);

}  // namespace gpucoll
