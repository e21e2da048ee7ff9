// The weights of a step's sources in an average of floats. Each source is the mean of some ranks'
// inputs, and the step passes on the mean of them all. A partial sum could overflow and a quotient
// could underflow, but a mean lies within the range of the inputs.
#pragma once

#include <algorithm>

#include "core/algorithms/plan.hpp"
#include "kernels/program/program.hpp"

namespace gpucoll {

/// Signals carry no data, and so have no weight.
inline Weights weigh(std::span<const Operand> sources) {
  Weights weights;  // NOLINT(*-member-init): a program takes only the sources' entries
  weights.sources = 0;
  int total = 0;
  int heaviest = 0;
  for (const Operand& source : sources) {
    if (source.is_signal()) continue;
    weights.ranks[weights.sources++] = static_cast<float>(source.ranks);
    total += source.ranks;
    heaviest = std::max(heaviest, source.ranks);
  }
  weights.total = static_cast<float>(total);

  // Far along a ring, one more rank moves a short float's mean by less than half a unit in the last
  // place, and rounding to the nearest would drop it at every hop. Such a hop dithers instead.
  // Multiples of the golden ratio spread the thresholds of successive hops evenly. They keep clear
  // of 0 and 1, so that an error of the `float` arithmetic cannot move a value that is exact.
  constexpr int kHopsToNearest = 8;
  constexpr uint32_t kGoldenRatio = 0x9e3779b9;
  constexpr uint32_t kMargin = 1U << 21;
  const int hop = total > heaviest ? total / (total - heaviest) : 0;
  weights.dither = hop > kHopsToNearest ? std::clamp(hop * kGoldenRatio, kMargin, ~kMargin) : 0;
  return weights;
}

}  // namespace gpucoll
