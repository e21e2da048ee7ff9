// The kernels' arithmetic on host memory, for the calls that a stock component runs.
#pragma once

#include "kernels/program/base.hpp"

namespace gpucoll {

void reduce_on_host(Reducer reducer, const void* in, void* in_out, uint64_t bytes);
void scale_on_host(int element, const Scale& scale, void* in_out, uint64_t bytes);

/// Turns real numbers, in place, into keys: signed integers of the same size, whose minimum or
/// maximum is the key of the kernels' result. The reducer's operator says which of the two it will
/// be. Returns the element of the keys. Integers are their own keys, and stay as they are.
gpucoll_element to_ordered_keys(Reducer reducer, void* in_out, uint64_t bytes);
/// Reverses `to_ordered_keys` with the same reducer. Every NaN comes back as the kernels' NaN.
void from_ordered_keys(Reducer reducer, void* in_out, uint64_t bytes);

}  // namespace gpucoll
