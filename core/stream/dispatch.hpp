// Takes a group's orders to their tracks, and sets those up where it must. On a thread inside MPI.
#pragma once

#include "core/mpi/engine.hpp"
#include "core/stream/stream_comm.hpp"
#include "core/stream/stream_op.hpp"

namespace gpucoll {

/// Begins the set-up unless it has begun. With no context it takes the thread's.
std::shared_ptr<StreamComm> begin_stream_comm(Engine& engine, const std::shared_ptr<Team>& team,
                                              uintptr_t context);
/// Waits for a set-up, and throws if it has failed.
void await_setup(Engine& engine, CollectiveSetup& setup);

void dispatch(Engine& engine, std::span<const StreamOp> stream_ops);
/// What they would take, in seconds.
double estimate(Engine& engine, std::span<const StreamOp> stream_ops);

}  // namespace gpucoll
