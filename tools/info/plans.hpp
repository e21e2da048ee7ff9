// Prints the route that each call of a job would take, and the cost model's estimate of its time.
#pragma once

#include "tools/info/machine.hpp"
#include "tools/info/options.hpp"

namespace gpucoll::info {

void print_plans(const Job& job, const Options& options);

}  // namespace gpucoll::info
