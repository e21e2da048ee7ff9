// gpucoll-perf --tune: times the candidates for each call, and writes the quickest to a tuning
// file.
#pragma once

#include "tools/perf/options.hpp"

namespace gpucoll::perf {

/// Returns whether all results were right. The file is saved after each collective.
bool tune(const Options& options);

}  // namespace gpucoll::perf
