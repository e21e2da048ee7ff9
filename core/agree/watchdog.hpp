// Watches a call that is waiting. It reports a stall, and ends a call that has timed out or whose
// peers have failed.
#pragma once

#include <chrono>

#include "core/context/team.hpp"

namespace gpucoll {

/// The ranks and nodes that a call is waiting for.
struct Absentees {
  std::vector<int> indices{};  ///< Ranks of this node, by their index in `Team::locals`.
  std::vector<int> nodes{};
};

/// Says what a call is waiting for. It names `otherwise` if no rank or node is known to be absent.
std::string describe_stall(const std::string& call, const Team& team, double seconds,
                           const Absentees& absent, const char* otherwise);

class Watchdog {
 public:
  /// `call` is the tag that the call's errors are published under. A set-up has no `signature`.
  Watchdog(Team& team, uint64_t call, const Signature* signature)
      : team_(team), call_(call), signature_(signature) {}

  /// Makes the call fail if the links to one of these peers become poisoned.
  void watch_links(const NodeMap* node_map) { node_map_ = node_map; }
  /// Returns true at intervals. A call that ends quickly never even reads the clock.
  bool due() { return ++polls_ > kFreePolls && interval_has_passed(); }
  /// Throws if the call is to fail.
  void inspect(const Absentees& absent);

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr uint64_t kFreePolls = 256;

  bool interval_has_passed();

  Team& team_;
  const uint64_t call_;
  const Signature* signature_;
  const NodeMap* node_map_ = nullptr;
  uint64_t polls_ = 0;
  Clock::time_point begun_;
  Clock::time_point inspected_;
  bool warned_ = false;
};

/// Reports a stall of a staged blocking call, for as long as the result lives. It cannot end the
/// call, because nothing can interrupt a stock component.
std::shared_ptr<void> watch_stock_call(Team& team, const Sequence& sequence,
                                       const Signature& signature);

}  // namespace gpucoll
