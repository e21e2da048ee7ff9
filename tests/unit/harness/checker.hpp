// Proves a set of plans right, by running them on symbols instead of bytes.
//
// Ranks that block on bounded FIFOs form a Kahn network: if one order of execution ends with a
// result, every order ends with that result. Plans on mapped buffers must not race at all.
#pragma once

#include <string>

#include "tests/unit/harness/problem.hpp"

namespace gpucoll::test {

/// Describes the first fault, or returns an empty string. The faults are a deadlock, a chunk that
/// is left in a FIFO or taken for another, two senders on a port, a race, an NVLS slot that no
/// signal guards, a contribution that is missing or counted twice, a partial mean with the wrong
/// weight, a stray write, and ranks that would round an Allreduce differently. Plans beyond the
/// last rank's stand for collnets. If `ring_count` is above 1, each channel group is checked by
/// itself. With `one_link`, all that a rank sends to other nodes passes through one FIFO.
std::string find_fault(const Problem& problem, std::span<const Plan> plans, uint64_t chunk_bytes,
                       int ring_count = 1, bool paired = false, bool one_link = false);

}  // namespace gpucoll::test
