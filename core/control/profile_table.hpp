// What a process measures for the report of the job. The table lies in the control segment, so that
// another process can collect it without the owner's help. With reporting off, it stays untouched.
#pragma once

#include "core/algorithms/algorithms.hpp"
#include "core/control/call_record.hpp"

namespace gpucoll {

/// The causes for which a call is slower than it could be. core/report/summary.cpp explains each.
enum class SlowPath : uint8_t {
  // The call is staged.
  unknown_reduction,
  mixed_memory,
  always_staged,
  graph_topology,
  host_peer,
  no_kernels,
  shortage,
  staged_by_peers,
  // The call runs on kernels.
  time_sliced,
  pinned_links,
  no_zero_copy,
  no_nvls,
  tcp,
  no_gdr,
  packed,
  count
};

/// A rank's calls of one kind on one communicator.
struct CallTotals {
  uint64_t communicator;  ///< All members give it the same value.
  char name[64];
  int ranks;
  CallKind kind;
  bool has_waits;  ///< The next two times have been measured.
  bool estimates;  ///< Without a vote, `wait_ns` has the calls' whole times.
  uint64_t wait_ns;
  uint64_t floor_ns;  ///< The part of `wait_ns` that needs no late rank to explain it.
  uint64_t calls;
  uint64_t bytes;
  uint64_t ns;
  std::array<uint64_t, static_cast<int>(SlowPath::count)> slow_calls;
};

/// One call, or one launch of several stream calls, on the timeline.
struct TimelineEvent {
  int64_t begun_ns;  ///< These two are times of the steady clock.
  int64_t wait_begun_ns;
  uint64_t ns;
  uint64_t wait_ns;
  uint64_t bytes;
  uint32_t calls;
  uint16_t totals;  ///< An index in `ProfileTable::totals`.
  bool staged;
  bool has_route;
  Algorithm algorithm;
  Protocol protocol;
};

struct ProfileTable {
  static constexpr uint32_t kTotals = 4096;
  static constexpr uint32_t kEvents = 1U << 16;

  struct Header {
    char host[64];
    int64_t opened_ns;
    int64_t wall_clock_ns;  ///< Adding this turns the steady clock into the time of day.
    uint64_t uncounted;     ///< The calls for which `totals` had no room.
    uint64_t events;        ///< All events so far. The ring has the last ones.
  };

  Header header;
  std::atomic<uint32_t> totals_count;
  std::atomic<bool> closed;    ///< The rank has measured its last call.
  std::atomic<bool> released;  ///< Another process sets this once it has collected the table.
  CallTotals totals[kTotals];
  TimelineEvent events[kEvents];
};

}  // namespace gpucoll
