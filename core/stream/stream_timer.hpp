// Measures a team's stream calls for the report, from the times that their kernels write. A call in
// a graph thus counts at each launch of that graph. Calls of this class must not overlap.
#pragma once

#include <deque>

#include "core/context/team.hpp"

namespace gpucoll {

class StreamTimer {
 public:
  /// Other teams may share the flags. Their labels differ from this team's.
  StreamTimer(Team& team, StreamFlags& flags) : team_(team), flags_(flags) {}

  /// Call this before a kernel with that label is launched or captured.
  void expect(uint32_t label, bool captured, const Measurement& measurement);
  /// Adds the kernels that have ended to the process's profile.
  void collect();

 private:
  struct Expected {
    uint32_t label;
    Measurement measurement;  ///< Until the kernel has run, `begun_ns` is the time of its launch.
  };

  std::optional<TimedRun> next_run();

  Team& team_;
  StreamFlags& flags_;
  uint32_t next_ = 1;  ///< the number of the next run to read
  std::deque<Expected> launched_;
  std::unordered_map<uint32_t, Measurement> captured_;
  std::optional<int64_t> offset_ns_;  ///< Adding this turns the GPU's clock into the steady clock.
  std::vector<Measurement> ended_;
};

}  // namespace gpucoll
