// gpucoll-perf --tune: times each call's candidate routes, and writes the fastest to a tuning file.
#pragma once

#include "tools/perf/options.hpp"

namespace gpucoll::perf {

/// Returns whether all results were right. The file is saved after each collective.
bool tune(const Options& options);

}  // namespace gpucoll::perf
