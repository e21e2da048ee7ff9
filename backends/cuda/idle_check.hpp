// Finds out whether any kernel is running in a context, without waiting for it.
//
// The driver's own answer, cuCtxRecordEvent, invalidates every graph capture in the context. So
// this check launches a grid that needs every thread slot of the GPU. All of its blocks can be
// resident together only if no other kernel is running.
#pragma once

#include <algorithm>
#include <atomic>

#include "backends/cuda/module.hpp"

namespace gpucoll {

class IdleCheck {
 public:
  /// `stream` is a non-blocking stream that carries no kernel of a collective.
  IdleCheck(Device& device, const std::shared_ptr<const Context>& context, const Module& module,
            StreamHandle stream)
      : context_(context),
        module_(module),
        stream_(std::move(stream)),
        arrivals_(device.allocate(sizeof(uint32_t))),
        missed_(device.allocate_pinned(sizeof(uint32_t))) {
    device.zero(arrivals_.get(), sizeof(uint32_t));
    const int threads = context->attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    blocks_ = device.info().multiprocessors * (threads / OccupyArgs::kThreads);
  }

  /// False if in doubt. It takes about a millisecond at most. Calls must not overlap.
  /// Two launches are needed. The first may have to wake the GPU, and could slip between two
  /// kernels of a busy stream, but the second would then miss its tighter limit.
  bool passes() {
    using namespace std::chrono_literals;
    const ContextScope scope = context_->enter();
    return stream_calls_have_ended() && stream_idle() && fills_gpu_within(1ms) &&
           fills_gpu_within(50us);
  }

  /// `end` is an event that follows stream calls. The grid could slip between their short kernels,
  /// and a release would then wait for the peers, and keep the proxy thread from serving them. The
  /// checks of all ranks in the process await the event, since a release blocks them all.
  void also_await(const EventHandle& end) const {
    const std::lock_guard lock(ends_mutex);
    std::erase_if(ends(), [](const End& old) { return old.event.expired(); });
    ends().push_back({context_, end});
  }

 private:
  struct End {
    std::weak_ptr<const Context> context;
    std::weak_ptr<CUevent_st> event;
  };

  /// The list is never destroyed, since a rank's threads may outlive `main`.
  static std::vector<End>& ends() {
    static auto* const all = new std::vector<End>;
    return *all;
  }

  static bool stream_calls_have_ended() {
    const std::lock_guard lock(ends_mutex);
    return std::ranges::all_of(ends(), [](const End& end) {
      const std::shared_ptr context = end.context.lock();
      const EventHandle event = end.event.lock();
      return !event || !context->alive() ||
             context->driver.ready(context->driver.cuEventQuery(event.get()), "cuEventQuery");
    });
  }

  bool fills_gpu_within(std::chrono::microseconds limit) {
    using Clock = std::chrono::steady_clock;
    auto* missed = reinterpret_cast<uint32_t*>(missed_.get());
    std::atomic_ref(*missed).store(0);
    const uint32_t goal = launched_blocks_ + blocks_;
    const OccupyArgs args{reinterpret_cast<uint32_t*>(arrivals_.get()), goal, missed};
    module_.start(KernelId::occupy, blocks_, 1, OccupyArgs::kThreads, stream_.get(), args);
    launched_blocks_ = goal;
    for (const Clock::time_point end = Clock::now() + limit; !stream_idle();) {
      if (Clock::now() > end) return false;
    }
    return std::atomic_ref(*missed) == 0;
  }

  [[nodiscard]] bool stream_idle() const {
    return context_->driver.ready(context_->driver.cuStreamQuery(stream_.get()), "cuStreamQuery");
  }

  static inline std::mutex ends_mutex;

  const std::shared_ptr<const Context> context_;
  const Module& module_;
  const StreamHandle stream_;
  const Storage arrivals_;  ///< a counter in device memory
  const Storage missed_;    ///< a flag in pinned memory
  uint32_t blocks_ = 0;
  uint32_t launched_blocks_ = 0;
};

}  // namespace gpucoll
