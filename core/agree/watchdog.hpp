// Watches a call that waits: reports a stall, and ends the call if waiting is of no use.
#pragma once

#include <chrono>

#include "core/agree/agreement.hpp"

namespace gpucoll {

class Watchdog {
 public:
  /// What a call is waiting in.
  struct Scene {
    std::string call;
    uint64_t tag;
    const Agreement* agreement;  ///< null once the ranks have agreed
    const NodeMap* node_map;     ///< null until all of this node have come
  };

  /// True now and then, and never in a call that is quick.
  bool due() { return ++polls_ > kFreePolls && is_time(); }
  /// Throws if the call is to fail.
  void inspect(const Process& process, Team& team, const Scene& scene);

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr uint64_t kFreePolls = 256;

  bool is_time();

  uint64_t polls_ = 0;
  Clock::time_point begun_;
  Clock::time_point inspected_;
  bool warned_ = false;
};

/// Reports a stall of a blocking call that is staged, for as long as the result lives. Nothing can
/// end a call in a stock component.
std::shared_ptr<void> watch_stock_call(Process& process, Team& team, const Sequence& sequence,
                                       const Signature& signature);

}  // namespace gpucoll
