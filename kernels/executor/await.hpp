// How a block waits for a peer, and how it exits.
#pragma once

#include "kernels/program/stream_flags.hpp"

namespace gpucoll {

/// The `State` of a kernel that needs no shared memory.
struct NoState {};

/// Bounds one wait by the spin timeout. An unattended program waits on until the host aborts it.
class SpinTimer {
 public:
  template <class Machine>
  GPUCOLL_INLINE bool may_go_on(Machine& machine, const Program& program) {
    if (++polls_ % Machine::kPollsPerClock != 0) return true;
    const uint64_t now = machine.now_ns();
    if (deadline_ == 0) deadline_ = now + program.spin_timeout_ns;
    if (now <= deadline_) return true;
    deadline_ = 0;
    if (!program.unattended) return false;
    reporter_.report(machine, program.host_flags, program.launch, now);
    return machine.load_signal(&program.host_flags->abort) == 0;
  }

 private:
  uint64_t deadline_ = 0;
  uint32_t polls_ = 0;
  WaitReporter reporter_;
};

/// Polls until a condition holds. Returns false if the wait times out.
template <class Machine, class Condition>
GPUCOLL_INLINE bool await(Machine& machine, const Program& program, Condition holds) {
  for (SpinTimer timer; !holds(); machine.relax()) {
    if (!timer.may_go_on(machine, program)) return false;
  }
  return true;
}

/// Saves where the block stopped. Only the last block to exit reports to the host, because a
/// hundred writes to host memory would take 4 us.
template <class Machine>
GPUCOLL_INLINE void exit_block(Machine& machine, const Program& program, const Cursor& cursor) {
  if (program.unattended && program.pipelined == 0) return;
  machine.barrier();
  if (machine.thread() != 0) return;
  LaunchState& launch_state = *program.launch_state;
  launch_state.cursors[machine.block()] = cursor;
  machine.flush(program.flush_system);
  uint32_t exited = cursor.phase == Cursor::Phase::done ? 1 : 1 + LaunchState::kYielded;
  if (machine.blocks() > 1) {
    exited += machine.fetch_add(&launch_state.exited, exited);
    if (exited % LaunchState::kYielded != machine.blocks()) return;
    launch_state.exited = 0;
  }
  if (program.pipelined > 0 && exited < LaunchState::kYielded) launch_state.claimed = 0;
  if (program.unattended) return;
  machine.report(&program.host_flags->status,
                 program.launch * 2 + (exited < LaunchState::kYielded ? 1 : 0));
}

}  // namespace gpucoll
