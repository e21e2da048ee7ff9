// The timing loop that all measurements use.
#pragma once

#include <functional>
#include <vector>

namespace gpucoll::perf {

/// Returns the sorted times of the calls. Each call follows a barrier, and its time is that of the
/// slowest rank. Calls run in growing batches, and no batch starts after `max_seconds`. `prepare`
/// runs before each barrier, and is not timed.
std::vector<double> time_calls(
    const std::function<void()>& call, size_t max_calls, double max_seconds,
    const std::function<void()>& prepare = [] {});

inline double median(const std::vector<double>& sorted) { return sorted[sorted.size() / 2]; }

}  // namespace gpucoll::perf
