// Computes an average of floats on a stock component, which can only combine two operands.
//
// Summing in the call's own type could overflow, and dividing first could underflow. So the stock
// component sums a wider type, and the result is divided and rounded once. A double has no wider
// type, so it is sent as a `PartialMean` and reduced by a user-defined operation.
#pragma once

#include <memory>

#include "core/call/services.h"
#include "kernels/program/base.hpp"

namespace gpucoll {

class Call;
class Process;

class WideAverage {
 public:
  /// Allocates room for `bytes` of the reduction's elements. `ranks` is the size of the larger
  /// group, and must be the same on all ranks.
  WideAverage(const Process& process, const Reduction& reduction, int ranks, uint64_t bytes);
  /// Allocates room for a whole call and redirects `args`, whose buffers must be in host memory.
  WideAverage(const Process& process, const Call& call, gpucoll_args& args);

  /// Points `args` at the wide buffers, type and operation. `load` then reads `input_bytes` from
  /// the original input buffer, and `store` writes `output_bytes` to the original output buffer.
  void redirect(gpucoll_args& args, uint64_t input_bytes, uint64_t output_bytes);

  /// Widens the input, which is already the mean of `ranks` ranks.
  void load(int ranks = 1) const;
  void store() const;

 private:
  const Process& process_;
  Reduction reduction_;
  gpucoll_element wide_;
  std::unique_ptr<std::byte[]> wide_input_;
  std::unique_ptr<std::byte[]> wide_output_;
  const void* input_ = nullptr;
  void* output_ = nullptr;
  uint64_t input_bytes_ = 0;
  uint64_t output_bytes_ = 0;
  bool in_place_ = false;
};

}  // namespace gpucoll
