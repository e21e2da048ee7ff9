// The one loop by which everything is timed.
#pragma once

#include <functional>
#include <vector>

namespace gpucoll::perf {

/// Each call follows a barrier, and takes as long as its slowest rank. Returns the times in order
/// of size. The calls come in growing batches, and no batch starts after `max_seconds`.
/// `interlude` runs before each barrier, and is not timed.
std::vector<double> time_calls(
    const std::function<void()>& call, size_t max_calls, double max_seconds,
    const std::function<void()>& interlude = [] {});

inline double median(const std::vector<double>& sorted) { return sorted[sorted.size() / 2]; }

}  // namespace gpucoll::perf
