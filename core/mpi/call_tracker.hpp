// Enters an MPI call in the record of the last calls, and measures it if reporting is on. One
// thread at a time may use a tracker. Each start of a persistent request counts as a call.
#pragma once

#include "core/context/team.hpp"

namespace gpucoll {

class CallTracker {
 public:
  CallTracker(Team& team, const Call& call)
      : team_(team),
        kind_{call.args().collective, call.args().form, CallKind::Part::collective,
              call.context() == 0 && !call.idle()} {
    if (team.process().profile().is_on()) describe(call);
  }
  ~CallTracker() { end(); }
  CallTracker(const CallTracker&) = delete;
  CallTracker& operator=(const CallTracker&) = delete;

  /// `number` is the call's place in its sequence. A rank that does not vote has no `signature`.
  void begin(uint64_t number, const Signature& signature = {}) {
    signature_ = signature;
    begin_again(number);
    record();
  }
  /// Begins a repeat. It leaves `record` to the caller, who has a kernel to launch first.
  void begin_again(uint64_t number) {
    number_ = number;
    if (measurement_) start_clock();
  }
  void record() {
    const ShmControl& control = team_.process().control();
    if (!number_ || index_ || !control.has_segment()) return;
    index_ = control.own().record.mpi_calls.append(
        {team_.incarnation(), *number_ + 1, signature_, kind_});
  }
  /// Leaves a repeat that the peers have declined to the tracker of the call's next operation.
  void hand_over();

  /// Call this before each poll of the vote, and say whether ranks were missing at the last poll.
  void note_poll(bool awaits_ranks) {
    if (measurement_ && awaits_ranks) extend_wait();
  }
  void note_kernels(const Route& route, const NodeMap& node_map, const Capabilities& capabilities,
                    bool packs) {
    if (!measurement_) return;
    team_.process().profile().describe_route(*measurement_, route, node_map, capabilities);
    measurement_->add(SlowPath::packed, packs);
  }
  /// `cause` holds unless the call's arguments or a shortage of memory explain the staging.
  void note_staging(SlowPath cause);

  /// Does nothing unless a call has begun, and has not ended.
  void end(RecordedCall::State state = RecordedCall::State::finished) {
    if (!number_) return;
    record();
    leave_record(state);
    if (measurement_) stop_clock();
  }

 private:
  void leave_record(RecordedCall::State state) {
    if (index_) team_.process().control().own().record.mpi_calls.mark(*index_, state);
    index_.reset();
    number_.reset();
  }
  void describe(const Call& call);
  void start_clock();
  void extend_wait();
  void stop_clock();

  Team& team_;
  const CallKind kind_;
  Signature signature_{};
  std::optional<uint64_t> number_;  ///< Empty unless a call has begun, and has not ended.
  std::optional<uint64_t> index_;   ///< in the record

  // The rest serves the report.
  std::optional<Measurement> measurement_;
  bool needs_staging_ = false;
  std::optional<SlowPath> own_cause_;  ///< The arguments alone keep the call from kernels.
  uint64_t shortages_ = 0;
};

}  // namespace gpucoll
