// What the kernels of stream calls tell the host. No host thread waits for such a kernel, and a
// graph may launch it at any time, so only the kernel can say that it is waiting, or when it ran.
#pragma once

#include "kernels/program/program.hpp"

namespace gpucoll {

/// In a stream call, `Program::launch` is a label by which the host knows the call. Two bits of the
/// label ask for a `TimedRun`, which may begin in one kernel of the call and end in another.
inline constexpr uint32_t kBeginsTimedRun = 1U << 31;
inline constexpr uint32_t kEndsTimedRun = 1U << 30;
inline constexpr uint32_t kTimedLabel = kBeginsTimedRun | kEndsTimedRun;

/// The times of a kernel's first block, by the GPU's clock. Each word also says which run it
/// belongs to, so the host can tell a complete entry without the kernel paying for a fence.
struct TimedRun {
  static constexpr int kLapBits = 8;

  uint64_t begun;  ///< nanoseconds, above the low bits of the ring's lap
  uint64_t ended;
  uint64_t label;  ///< The high half is the number of the run, which counts from 1.
};

struct StreamFlags : HostFlags {
  /// A wait is measured in units of 2^20 ns, which is about a millisecond.
  static constexpr int kWaitShift = 20;
  /// The host empties the ring every 100 ms, and a kernel takes over 3 us.
  static constexpr uint32_t kRuns = 1U << 15;

  /// A kernel that waits for long keeps writing its label, in the high half, and the wait's length.
  alignas(64) uint64_t waiting;
  alignas(64) TimedRun runs[kRuns];
};

struct StreamLaunchState : LaunchState {
  uint64_t begun_ns;
  uint32_t runs;
};

/// Reports one wait. It costs nothing until the wait is long enough to poll the abort flag.
class WaitReporter {
 public:
  template <class Machine>
  GPUCOLL_INLINE void report(Machine& machine, HostFlags* flags, uint32_t label, uint64_t now_ns) {
    const auto now = static_cast<uint32_t>(now_ns >> StreamFlags::kWaitShift);
    if (begun_ == 0) begun_ = now;
    if (now - begun_ < kShortest) return;
    machine.store_credit(&static_cast<StreamFlags*>(flags)->waiting,
                         uint64_t{label} << 32 | (now - begun_));
  }

 private:
  static constexpr uint32_t kShortest = 16;

  uint32_t begun_ = 0;
};

/// Waits until the proxy thread takes a job. That thread may still be serving an earlier call,
/// whose kernel has ended although a peer has not come.
template <class Machine>
GPUCOLL_INLINE void hand_to_proxy(Machine& machine, HostFlags* flags, uint32_t job,
                                  uint32_t label) {
  machine.report(&flags->proxy_job, job);
  for (WaitReporter reporter;
       machine.load_signal(&flags->proxy_job) != 0 && machine.load_signal(&flags->abort) == 0;
       machine.relax())
    reporter.report(machine, flags, label, machine.now_ns());
}

/// One thread calls these two, at the start and at the end of a kernel, if its label says so.
template <class Machine>
GPUCOLL_INLINE void begin_timed_run(Machine& machine, LaunchState* launch_state) {
  static_cast<StreamLaunchState*>(launch_state)->begun_ns = machine.now_ns();
}

template <class Machine>
GPUCOLL_INLINE void end_timed_run(Machine& machine, LaunchState* launch_state, HostFlags* flags,
                                  uint32_t label) {
  auto& state = *static_cast<StreamLaunchState*>(launch_state);
  const uint64_t now = machine.now_ns();
  const uint32_t number = ++state.runs;
  const auto lap = static_cast<uint8_t>(number / StreamFlags::kRuns + 1);
  TimedRun& run = static_cast<StreamFlags*>(flags)->runs[number % StreamFlags::kRuns];
  machine.store_credit(&run.begun, state.begun_ns << TimedRun::kLapBits | lap);
  machine.store_credit(&run.ended, now << TimedRun::kLapBits | lap);
  machine.store_credit(&run.label, uint64_t{number} << 32 | label | kTimedLabel);
}

}  // namespace gpucoll
