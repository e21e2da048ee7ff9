// The kernels' arithmetic on host memory, for the calls that a stock component runs.
#pragma once

#include "kernels/plan/base.hpp"

namespace gpucoll {

void reduce_on_host(Reducer reducer, const void* in, void* in_out, uint64_t bytes);
void scale_on_host(int element, const Scale& scale, void* in_out, uint64_t bytes);

}  // namespace gpucoll
