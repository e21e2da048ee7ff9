// The real routes, binder and kernels under an adversarial schedule. Calls of all kinds follow each
// other on the same links with no barrier between them, so one rank may be far ahead.
#pragma once

#include "tests/unit/harness/adversarial_machine.hpp"

namespace gpucoll::test {

/// The protocol that a schedule prefers, so that it sends enough chunks for LL flags to wrap.
enum class Theme { mixed, simple, ll, ll128, nvls, sendrecv, bound };
inline constexpr std::array kThemes = {"Mixed", "Simple",   "Ll",   "Ll128",
                                       "Nvls",  "SendRecv", "Bound"};

/// Returns what has gone wrong. Empty if nothing has.
std::string run_schedule(uint64_t seed, Theme theme, const Mutation& mutation = {});

}  // namespace gpucoll::test
