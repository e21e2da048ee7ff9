// Adds up a rank's calls in its `ProfileTable`, if the user has asked for a report. Thread-safe.
#pragma once

#include <bitset>
#include <chrono>
#include <mutex>
#include <unordered_map>

#include "core/control/shm_control.hpp"
#include "core/tuning/route.hpp"

namespace gpucoll {

class NodeMap;
class Team;

inline bool wants_report(const gpucoll_settings& settings) {
  return settings.stats != 0 || settings.stats_file != nullptr || settings.trace_file != nullptr;
}

inline int64_t steady_ns() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

/// What has been measured of one call, or of one launch of several stream calls.
struct Measurement {
  void add(SlowPath path, bool taken = true) {
    if (taken) slow_paths.set(static_cast<int>(path));
  }

  CallKind kind{};
  TimelineEvent event{};
  bool has_voted = false;  ///< The vote has shown how long the call waited for other ranks.
  std::bitset<static_cast<int>(SlowPath::count)> slow_paths{};
};

class Profile {
 public:
  Profile(const ShmControl& control, const gpucoll_settings& settings, const gpucoll_job& job);

  [[nodiscard]] bool is_on() const { return table_ != nullptr; }
  void add(const Team& team, const Measurement& measurement);
  /// Fills in the route of a call on kernels, and the slower paths that the hardware has forced.
  void describe_route(Measurement& measurement, const Route& route, const NodeMap& node_map,
                      const Capabilities& capabilities) const;

  // The process notes these where it finds them, and calls look at them later.
  std::atomic<bool> lacks_nvls = false;
  std::atomic<bool> lacks_gdr = false;
  std::atomic<uint64_t> shortages = 0;

 private:
  /// Open MPI reuses context ids, and a program may make millions of communicators. So one that
  /// has the key and the name of an earlier one adds to that one's totals.
  struct Communicator {
    uint64_t id = 0;
    uint64_t incarnation = 0;
    std::string name;
  };
  struct Entry {
    uint16_t index;
    std::unordered_map<uint64_t, uint64_t> fastest_ns{};  ///< by the calls' bytes
  };

  Entry* find(const Team& team, const CallKind& kind);
  static void add_wait(Entry& entry, CallTotals& totals, const Measurement& measurement);

  ProfileTable* table_ = nullptr;
  const bool keeps_events_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, Communicator> communicators_;  ///< by the team's key
  std::unordered_map<uint64_t, Entry> entries_;
};

}  // namespace gpucoll
