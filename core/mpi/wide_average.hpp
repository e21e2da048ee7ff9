// An average of floats on another component, which knows only how to combine two operands.
//
// A sum in the call's own type could overflow, and quotients could underflow. So the component sums
// a wider type, and the result is divided and rounded once. A double has no wider type: it travels
// as a `PartialMean`, under an operation of gpucoll's.
#pragma once

#include <memory>

#include "core/call/services.h"
#include "kernels/program/base.hpp"

namespace gpucoll {

class Call;
class Process;

class WideAverage {
 public:
  /// For up to `bytes` of the reduction's elements. `ranks` is the size of the larger group, and
  /// must be the same on all ranks.
  WideAverage(const Process& process, const Reduction& reduction, int ranks, uint64_t bytes);
  /// For a whole call, whose `args` are in host memory by now. It redirects them.
  WideAverage(const Process& process, const Call& call, gpucoll_args& args);

  /// Gives `args` the wide buffers, type and operation. Their own buffers, with so many bytes of
  /// input and of result, are those that `load` reads and `store` writes.
  void redirect(gpucoll_args& args, uint64_t input_bytes, uint64_t output_bytes);

  /// The input is the mean of so many ranks.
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
