// The arithmetic of an average of floats that another component reduces, on host memory.
#pragma once

#include <span>

#include "kernels/program/base.hpp"

namespace gpucoll {

struct PartialMean {
  double mean;
  double ranks;  ///< how many it is the mean of
};

/// The element of the same layout, which stands for it.
inline constexpr gpucoll_element kPartialMean = GPUCOLL_PAIR_F64_F64;

/// `float` or `double` if that holds the sum of so many equal elements exactly, else
/// `kPartialMean`.
gpucoll_element wide_element(int element, int ranks);

/// Turns `bytes` of the reducer's elements, each the mean of `ranks` inputs, into wide ones.
void widen_means(Reducer reducer, gpucoll_element wide, int ranks, const void* narrow,
                 uint64_t bytes, void* widened);
/// The way back, for the sum of all inputs over `divisor`.
void narrow_means(Reducer reducer, gpucoll_element wide, uint32_t divisor, void* narrow,
                  uint64_t bytes, const void* widened);

/// It is commutative to the last bit.
void merge_means(std::span<const PartialMean> in, PartialMean* in_out);

}  // namespace gpucoll
