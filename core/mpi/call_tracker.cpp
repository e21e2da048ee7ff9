#include "core/mpi/call_tracker.hpp"

namespace gpucoll {

void CallTracker::describe(const Call& call) {
  if (kind_.on_host && team_.size() == 1) return;
  measurement_ = {kind_};
  measurement_->event.bytes = call.bytes();
  measurement_->event.calls = 1;
  shortages_ = team_.process().profile().shortages;
  needs_staging_ = call.context() != 0;
  if (!needs_staging_) return;
  if (call.spans_contexts() || call.mixes_memories()) own_cause_ = SlowPath::mixed_memory;
  if (!call.has_kernel()) own_cause_ = SlowPath::unknown_reduction;
}

void CallTracker::start_clock() {
  TimelineEvent& event = measurement_->event;
  std::optional<Measurement> declined;
  if (kind_.form == GPUCOLL_BLOCKING && team_.size() > 1)
    declined = std::exchange(team_.declined_repeat(), std::nullopt);
  measurement_->has_voted = declined && declined->has_voted;
  event.begun_ns = declined ? declined->event.begun_ns : steady_ns();
  event.wait_begun_ns = declined ? declined->event.wait_begun_ns : 0;
  event.wait_ns = 0;
}

void CallTracker::hand_over() {
  leave_record(RecordedCall::State::queued);
  team_.declined_repeat() = measurement_;
}

void CallTracker::extend_wait() {
  TimelineEvent& event = measurement_->event;
  const int64_t now = steady_ns();
  if (!std::exchange(measurement_->has_voted, true)) event.wait_begun_ns = now;
  event.wait_ns = now - event.wait_begun_ns;
}

void CallTracker::note_staging(SlowPath cause) {
  if (!measurement_ || !needs_staging_) return;
  if (team_.process().profile().shortages != shortages_) cause = SlowPath::shortage;
  measurement_->add(own_cause_.value_or(cause));
  measurement_->event.staged = true;
}

void CallTracker::stop_clock() {
  measurement_->event.ns = steady_ns() - measurement_->event.begun_ns;
  // A rank that has voted belongs in its peers' row, even if its own buffers are in host memory.
  measurement_->kind.on_host = kind_.on_host && !measurement_->has_voted;
  try {
    team_.process().profile().add(team_, *measurement_);
  } catch (const std::bad_alloc&) {
    // The call has run, so the report goes without it.
  }
}

}  // namespace gpucoll
