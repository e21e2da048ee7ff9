// Finds the allocations behind a buffer that need not lie in one. A datatype may join a header on
// the host with arrays on a device.
#pragma once

#include "core/call/piece.hpp"

namespace gpucoll {

/// Whether all data in a range is known to lie in `home`, which holds some of it. All host memory
/// counts as one place.
bool lies_in_one_place(const Backend& backend, const Allocation& home, const Range& range);

/// The places of a piece's data, apart from `home`.
std::vector<Allocation> other_homes(const Backend& backend, const Piece& piece,
                                    const Datatype& datatype, const Allocation& home);

/// Whether allocations of one context follow each other without a gap, from `home` to the end of a
/// range.
bool is_allocated(const Backend& backend, Allocation home, const Range& range);

}  // namespace gpucoll
