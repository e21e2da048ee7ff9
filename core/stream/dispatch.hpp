// Puts a group of stream ops on their streams, and first sets up their communicators if need be.
// All functions need a thread inside MPI.
#pragma once

#include "core/context/progress.hpp"
#include "core/stream/stream_comm.hpp"
#include "core/stream/stream_op.hpp"

namespace gpucoll {

/// Begins a team's set-up unless it has begun. A `context` of zero means the calling thread's.
std::shared_ptr<StreamComm> begin_stream_comm(Progress& progress, const std::shared_ptr<Team>& team,
                                              uintptr_t context);
/// Waits for a set-up, and throws if it has failed.
void await_setup(Progress& progress, CollectiveSetup& setup);
/// Ends this rank's pending work on a team, and tells the peers. Any thread may call it.
void abort_team(Team& team);

void dispatch(Progress& progress, std::span<const StreamOp> ops);
/// Returns the time that the ops would take, in seconds.
double estimate(Progress& progress, std::span<const StreamOp> ops);

}  // namespace gpucoll
