// One case: a random call on random kinds of memory, against the stock component on host memory.
#pragma once

#include <cstdint>
#include <string>

namespace gpucoll::test {

struct TrialOptions {
  int max_bytes = 256 << 10;
  int other_kernels = 10;  ///< the percentage of a rank's calls that run beside an unrelated kernel
  int nvls = 0;            ///< the percentage of cases that force NVLS, on a machine with a switch
  bool may_stage = false;  ///< a call may be staged although it has a kernel
  bool verbose = false;
};

struct Outcome {
  std::string failure;  ///< empty if this rank has seen none
  std::string path;     ///< "kernels", "staged", "stock", or empty if this rank did nothing
  bool zero_copy = false;
  bool nvls = false;
};

/// Collective over MPI_COMM_WORLD.
Outcome run_trial(uint64_t seed, uint64_t number, const TrialOptions& options);

}  // namespace gpucoll::test
