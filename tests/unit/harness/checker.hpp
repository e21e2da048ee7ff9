// Proves a set of plans right, by running them on symbols instead of bytes.
//
// Ranks that block on bounded FIFOs form a Kahn network: if one order of execution ends with a
// result, every order ends with that result. Plans on mapped buffers must not race at all.
#pragma once

#include <string>

#include "tests/unit/harness/problem.hpp"

namespace gpucoll::test {

/// Returns the first fault in words, or nothing. It looks for a deadlock, a chunk that is left in a
/// FIFO or taken for another, two senders on a port, a race, a slot of a window that no signal
/// guards, a contribution that is missing or counted twice, a partial mean with the wrong weight, a
/// stray write, and ranks that would round an Allreduce differently. Plans beyond the last rank's
/// stand for collnets. With several `ring_count`, each channel group runs alone.
std::string find_fault(const Problem& problem, std::span<const Plan> plans, uint64_t chunk_bytes,
                       int ring_count = 1);

}  // namespace gpucoll::test
