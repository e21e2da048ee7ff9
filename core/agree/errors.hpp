// How a call that fails on one rank ends on all. That rank puts a error record on its page, and
// sends it to each other node's leader, which does the same. A call looks for error records when it
// has waited a while, and before and after it touches peers' buffers. All of this needs the
// process's mutex.
#pragma once

#include "core/context/team.hpp"

namespace gpucoll {

/// `call` is the tag of its turn. The other ranks get an error of that `kind`.
void publish_error(Process& process, Team& team, uint64_t call, Error::Kind kind,
                   const char* cause);
/// Throws if this node has one. Its rank has then taken its buffers back.
void check_consent(const Team& team, uint64_t call);
/// The same, and also if a rank has aborted the team.
void check_errors(const Team& team, uint64_t call);
/// The same, and also if a rank is known to have died.
void check_peers(const Process& process, const Team& team, uint64_t call);

/// Ends the other ranks' calls on a team that this one has aborted, now and in future.
void publish_abort(Process& process, Team& team);

/// For a call that has failed before it had a number. Takes one, so that the ranks stay in step.
void skip_failed(Process& process, Team& team, Sequence& sequence, const std::exception& error);

}  // namespace gpucoll
