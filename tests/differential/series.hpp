// A series of the differential test's cases.
#pragma once

#include "tests/differential/trial.hpp"

namespace gpucoll::test {

struct Series : TrialOptions {
  uint64_t seed = 1;
  uint64_t first = 0;
  uint64_t cases = 1000;
};

/// Chooses the stock components whose results count as right. Call it before MPI_Init.
void choose_oracle();

/// Prints a result in the Test Anything Protocol, and returns whether all cases passed.
bool run_series(const Series& options, const char* program);

}  // namespace gpucoll::test
