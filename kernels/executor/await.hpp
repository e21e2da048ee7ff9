// How a block waits for a peer, and how it leaves.
#pragma once

#include "kernels/program/program.hpp"

namespace gpucoll {

/// How long one wait may last.
class SpinTimer {
 public:
  template <class Machine>
  GPUCOLL_INLINE bool lasts(Machine& machine, const Program& program) {
    if (++polls_ % Machine::kPollsPerClock != 0) return true;
    const uint64_t now = machine.now_ns();
    if (deadline_ == 0) deadline_ = now + program.spin_timeout_ns;
    if (now <= deadline_) return true;
    deadline_ = 0;
    return program.unattended && machine.load_signal(&program.host_flags->abort) == 0;
  }

 private:
  uint64_t deadline_ = 0;
  uint32_t polls_ = 0;
};

/// Polls until a condition holds, or the program's patience runs out.
template <class Machine, class Condition>
GPUCOLL_INLINE bool await(Machine& machine, const Program& program, Condition holds) {
  for (SpinTimer timer; !holds(); machine.relax()) {
    if (!timer.lasts(machine, program)) return false;
  }
  return true;
}

/// A block's last act: saves where it stopped. The last block to leave tells the host. Were each to
/// write there, a hundred of them would take 4 us.
template <class Machine>
GPUCOLL_INLINE void leave(Machine& machine, const Program& program, const Cursor& cursor) {
  if (program.unattended && program.pipelined == 0) return;
  machine.barrier();
  if (machine.thread() != 0) return;
  LaunchState& launch_state = *program.launch_state;
  launch_state.cursors[machine.block()] = cursor;
  machine.flush(program.flush_system);
  uint32_t left = cursor.phase == Cursor::Phase::done ? 1 : 1 + LaunchState::kYielded;
  if (machine.blocks() > 1) {
    left += machine.fetch_add(&launch_state.left, left);
    if (left % LaunchState::kYielded != machine.blocks()) return;
    launch_state.left = 0;
  }
  if (program.pipelined > 0 && left < LaunchState::kYielded) launch_state.claimed = 0;
  if (program.unattended) return;
  machine.report(&program.host_flags->status,
                 program.launch * 2 + (left < LaunchState::kYielded ? 1 : 0));
}

}  // namespace gpucoll
