// Watches a team's stream calls, which no host thread waits for. It enters them in the record of
// the last calls, reports a stall, and ends calls that time out or do not match. Thread-safe.
//
// Only a kernel can say that it is waiting for a peer. So a call that is queued behind the
// application's own work is no stall, and a call in a graph is watched like any other.
#pragma once

#include "core/stream/stream_matcher.hpp"
#include "core/stream/stream_timer.hpp"

namespace gpucoll {

struct Launch;
class StreamComm;

class StreamWatchdog {
 public:
  explicit StreamWatchdog(StreamComm& comm);

  /// Records a launch before it goes on its stream, and returns the label for its kernels.
  uint32_t record(const Launch& launch, bool captured);
  /// Call this once the recorded launches are on their stream.
  void note_queued() { queued_.store(recorded_, std::memory_order_release); }

  /// The periodic check calls this. Throws if the team's calls are to fail.
  void inspect();
  /// Throws if the ranks' calls are known not to match.
  void check_calls();
  /// The periodic check calls this for any error. If a kernel was waiting, and no other rank has
  /// told of the error, it prints the last calls.
  void note_failure(bool is_first);
  /// Compares and measures the last calls, after the last periodic check.
  void close() noexcept;

 private:
  /// A kernel's wait, for as long as it lasts.
  struct Wait {
    uint32_t label;
    uint64_t index;  ///< in the record
    RecordedCall call;
    double seconds = 0;
    bool warned = false;
  };

  Measurement describe(const Launch& launch) const;
  void follow_wait();
  std::optional<Wait> begin_wait(uint32_t label);
  void end_wait(RecordedCall::State state);
  [[nodiscard]] std::string describe_wait(double seconds) const;

  StreamComm& comm_;
  Team& team_;
  decltype(CallRecord::stream_calls)& ring_;
  StreamFlags& flags_;

  std::mutex mutex_;  ///< This guards the next five members.
  StreamMatcher matcher_;
  std::optional<StreamTimer> timer_;
  std::unordered_map<uint32_t, RecordedCall> captured_;  ///< by label
  uint64_t launches_ = 0;
  bool has_told_mismatch_ = false;

  // These are one more than an index in the record, or zero.
  uint64_t recorded_ = 0;  ///< The mutex of the stream resources guards this.
  std::atomic<uint64_t> queued_ = 0;

  // These belong to the periodic check.
  uint64_t finished_ = 0;
  uint64_t seen_waiting_ = 0;
  std::optional<Wait> wait_;
};

}  // namespace gpucoll
