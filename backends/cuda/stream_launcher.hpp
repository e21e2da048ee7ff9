// The CUDA `StreamLauncher`. An event follows each batch, and a batch on another stream waits for
// that event. Events cannot cross the boundary of a capture, so each capture is ordered by itself.
#pragma once

#include "backends/cpu/segment.hpp"
#include "backends/cuda/module.hpp"

namespace gpucoll {

class CudaStreamLauncher final : public StreamLauncher {
 public:
  CudaStreamLauncher(Device& device, const std::shared_ptr<const Context>& context,
                     const Module& module)
      : cu_(context->driver),
        context_(context),
        module_(module),
        host_flags_(Segment::create(sizeof(StreamFlags)).memory),
        host_flags_view_(device.pin(host_flags_, sizeof(StreamFlags))),
        memory_(device.allocate(kLongestBodyBytes + sizeof(StreamLaunchState))) {
    device.zero(memory_.get() + kLongestBodyBytes, sizeof(StreamLaunchState));
    live_.event = make_event(context);
    captured_.event = make_event(context);
  }

  bool begin(UserStream stream) override {
    const ContextScope scope = context_->enter_as_caller();
    stream_ = static_cast<CUstream>(stream);
    const uint64_t capture = cu_.capture_of(stream_);
    current_ = capture != 0 ? &captured_ : &live_;
    // Streams are compared by id, since a handle may be reused while its destroyed stream has work,
    // or may stand for one stream per thread. A capturing stream cannot be asked for its id.
    unsigned long long id = 0;
    if (capture == 0) GPUCOLL_CU(cu_, cuStreamGetId, stream_, &id);
    if (current_->capture == capture && (capture != 0 || current_->stream != id)) {
      GPUCOLL_CU(cu_, cuStreamWaitEvent, stream_, current_->event.get(), 0);
    }
    current_->capture = capture;
    current_->stream = id;
    return capture != 0;
  }

  void launch(Program& program, std::span<const Pack> spilled_body) override {
    constexpr uint32_t kAbortCheckNs = 100'000;
    const ContextScope scope = context_->enter_as_caller();
    auto* spill = reinterpret_cast<Pack*>(memory_.get());
    module_.upload_args(spill, spilled_body, stream_);
    program.spilled_body = spilled_body.empty() ? nullptr : spill;
    program.unattended = true;
    program.spin_timeout_ns = kAbortCheckNs;
    program.host_flags = view();
    program.launch_state = reinterpret_cast<LaunchState*>(memory_.get() + kLongestBodyBytes);
    module_.launch(program, stream_,
                   current_ == &live_ ? Module::Start::early : Module::Start::plain);
  }

  void copy(std::span<const Transfer> transfers) override {
    const ContextScope scope = context_->enter_as_caller();
    module_.copy(transfers, stream_);
  }

  void signal_proxy(uint32_t job, uint32_t label) override {
    const ContextScope scope = context_->enter_as_caller();
    module_.start(KernelId::signal_proxy, 1, 1, 1, stream_, view(), job, label);
  }

  void end() override {
    const ContextScope scope = context_->enter_as_caller();
    GPUCOLL_CU(cu_, cuEventRecord, current_->event.get(), stream_);
  }

  [[nodiscard]] StreamFlags& host_flags() override {
    return *reinterpret_cast<StreamFlags*>(host_flags_.get());
  }

  /// Follows all work, apart from work that was captured.
  [[nodiscard]] const EventHandle& end_event() const { return live_.event; }

  bool drained() override {
    if (!context_->alive()) return true;
    const ContextScope scope = context_->enter();
    return cu_.ready(cu_.cuEventQuery(live_.event.get()), "cuEventQuery");
  }

 private:
  /// The end of the last batch.
  struct Tail {
    EventHandle event;
    uint64_t capture = 0;
    uint64_t stream = 0;
  };

  [[nodiscard]] HostFlags* view() const {
    return reinterpret_cast<HostFlags*>(host_flags_view_.get());
  }

  const Driver& cu_;
  std::shared_ptr<const Context> context_;
  const Module& module_;
  Storage host_flags_;  ///< not the driver's memory: a thread may poll it after a device reset
  Storage host_flags_view_;
  Storage memory_;  ///< a spilled body, then the launch state
  Tail live_;
  Tail captured_;
  Tail* current_ = nullptr;
  CUstream stream_ = nullptr;
};

}  // namespace gpucoll
