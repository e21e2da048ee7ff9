// Finds the allocations behind a buffer. There can be several: a derived datatype may combine a
// header in host memory with arrays on a device.
#pragma once

#include "core/call/piece.hpp"

namespace gpucoll {

/// Whether all of `range` is known to lie in `home`, which holds a part of the range. All host
/// memory counts as one allocation.
bool lies_in_one_place(const Backend& backend, const Allocation& home, const Range& range);

/// The allocations other than `home` that hold data of `piece`.
std::vector<Allocation> other_homes(const Backend& backend, const Piece& piece,
                                    const Datatype& datatype, const Allocation& home);

/// Returns what a peer must map to reach `range`, which begins in `home`. That is `home` itself,
/// unless the range is VMM or pool memory that can be exported.
Allocation widen_for_peers(const Backend& backend, const Allocation& home, const Range& range);

/// Whether adjacent allocations of one context cover everything from `home` to the end of `range`.
bool is_allocated(const Backend& backend, Allocation home, const Range& range);

}  // namespace gpucoll
