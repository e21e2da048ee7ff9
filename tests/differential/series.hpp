// A series of the differential test's cases.
#pragma once

#include <optional>

#include "tests/differential/trial.hpp"

namespace gpucoll::test {

struct Series : TrialOptions {
  uint64_t seed = 1;
  uint64_t first = 0;
  uint64_t cases = 1000;
};

/// Returns an exit status if the program must end, after it has printed its help or an error.
std::optional<int> read_options(int argc, char** argv, Series& options);

/// Chooses the stock components whose results count as right. Call it before MPI_Init.
void choose_oracle();

/// Prints a result in the Test Anything Protocol, and returns whether all cases passed.
bool run_series(const Series& options, const char* program);

}  // namespace gpucoll::test
