#include "backends/cuda/idle_check.hpp"

#include <atomic>

namespace gpucoll {

IdleCheck::IdleCheck(Device& device, const std::shared_ptr<const Context>& context,
                     const Module& module, StreamHandle stream)
    : context_(context),
      module_(module),
      stream_(std::move(stream)),
      arrivals_(device.allocate(sizeof(uint32_t))),
      missed_(device.allocate_pinned(sizeof(uint32_t))) {
  device.zero(arrivals_.get(), sizeof(uint32_t));
  int threads = 0;
  GPUCOLL_CU(context->driver, cuDeviceGetAttribute, &threads,
             CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, context->device());
  blocks_ = device.info().multiprocessors * (threads / OccupyArgs::kThreads);
}

/// Two launches are needed. The first may have to wake the GPU, and could slip between two kernels
/// of a busy stream, but the second would then miss its tighter limit.
bool IdleCheck::passes() {
  using namespace std::chrono_literals;
  const ContextScope scope = context_->enter();
  return stream_idle() && fills_gpu_within(1ms) && fills_gpu_within(50us);
}

bool IdleCheck::fills_gpu_within(std::chrono::microseconds limit) {
  using Clock = std::chrono::steady_clock;
  auto* missed = reinterpret_cast<uint32_t*>(missed_.get());
  std::atomic_ref(*missed).store(0);
  const uint32_t goal = launched_blocks_ + blocks_;
  module_.occupy({reinterpret_cast<uint32_t*>(arrivals_.get()), goal, missed}, blocks_,
                 stream_.get());
  launched_blocks_ = goal;
  for (const Clock::time_point end = Clock::now() + limit; !stream_idle();) {
    if (Clock::now() > end) return false;
  }
  return std::atomic_ref(*missed) == 0;
}

bool IdleCheck::stream_idle() const {
  return context_->driver.ready(context_->driver.cuStreamQuery(stream_.get()), "cuStreamQuery");
}

}  // namespace gpucoll
