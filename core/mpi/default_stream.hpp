// Orders a call after the work that the application has put on the legacy default stream.
//
// There are two ways. The call can put its own work behind that stream, which costs nothing, but is
// right only while the application cannot launch anything more. Or the call can record an event on
// the stream and wait for the event on the host, which takes microseconds.
//
// A blocking call takes the first way. A short request that is the only pending call tries it too:
// it is "eager" until its start returns, and takes the second way if it has not launched by then.
#pragma once

#include <utility>

#include "core/context/device_context.hpp"

namespace gpucoll {

class DefaultStreamOrder {
 public:
  /// Until this is called, there is no stream to follow.
  void attach(std::shared_ptr<DeviceContext> device_context) {
    device_context_ = std::move(device_context);
  }

  void begin_blocking() {
    if (device_context_) device_context_->device().follow_caller();
    behind_ = true;
    asked_ = false;
  }

  void begin_request(bool eager) {
    if (device_context_) device_context_->device().follow_caller();
    behind_ = eager_ = eager;
    asked_ = false;
    if (!eager) record();
  }

  /// Ends the eager phase. `has_work_left` says whether the call has yet to read its buffers.
  void end_eager(bool has_work_left) {
    if (!std::exchange(eager_, false)) return;
    behind_ = false;
    if (has_work_left) record();
  }

  [[nodiscard]] bool is_eager() const { return eager_; }
  /// Returns whether the call's work must go behind the default stream.
  [[nodiscard]] bool goes_behind() const { return behind_; }

  /// Returns false while the call is waiting for its event.
  bool has_drained() {
    if (event_ && !event_->passed()) return false;
    event_.reset();
    return true;
  }

  /// A persistent kernel is on no stream, so it can take a call only once the default stream has
  /// drained. This asks at most once in each run of a call, and only if that kernel would pay off.
  void try_to_leave_stream() {
    if (behind_ && !std::exchange(asked_, true) && device_context_->may_use_persistent_kernel())
      behind_ = false;
  }

 private:
  void record() {
    if (device_context_) event_ = device_context_->device().mark_default_stream();
  }

  std::shared_ptr<DeviceContext> device_context_;
  std::unique_ptr<Marker> event_;
  bool behind_ = false;
  bool eager_ = false;
  bool asked_ = false;
};

}  // namespace gpucoll
