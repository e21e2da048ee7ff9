#include "transports/ucx/data_worker.hpp"

#include "util/thread.hpp"

namespace gpucoll {

DataWorker::DataWorker(std::unique_ptr<Worker> worker, bool has_thread)
    : worker_(std::move(worker)) {
  if (has_thread) thread_ = start_thread("gpucoll data", [this] { run(); });
}

DataWorker::~DataWorker() {
  if (!thread_.joinable()) return;
  {
    const std::unique_lock held = lock();
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

/// Spins, since the worker's thread holds the mutex for less time than sleeping would take.
std::unique_lock<std::mutex> DataWorker::lock() {
  ++callers_;
  while (!mutex_.try_lock()) std::this_thread::yield();
  --callers_;
  return {mutex_, std::adopt_lock};
}

std::shared_ptr<void> DataWorker::register_memory(const Worker::Memory& memory) {
  const std::unique_lock held = lock();
  return {nullptr, [this, registration = worker_->register_memory(memory)](void*) mutable {
            const std::unique_lock releasing = lock();
            registration.reset();
          }};
}

void DataWorker::take(std::list<ChunkQueue>& list, std::list<ChunkQueue>::iterator queue) {
  std::unique_lock held = lock();
  queues_.splice(queues_.end(), list, queue);
  const bool was_idle = !busy_.exchange(true);
  held.unlock();
  if (was_idle && !awake_) wake_.notify_one();
}

void DataWorker::drop(const ProxyOp& op) {
  const std::unique_lock held = lock();
  queues_.remove_if([&](const ChunkQueue& queue) { return &queue.op == &op; });
  busy_ = !queues_.empty();
}

void DataWorker::advance_if(bool busy) {
  if (awake_ || busy_ != busy) return;
  if (const std::unique_lock held(mutex_, std::try_to_lock); held && !awake_) advance();
}

void DataWorker::advance() {
  for (ChunkQueue& queue : queues_) queue.begin_chunks(*worker_);
  worker_->progress();
  if (++turn_ >= queues_.size()) turn_ = 0;
  size_t index = 0;
  for (auto queue = queues_.begin(); queue != queues_.end();) {
    ProxyOp& op = queue->op;
    if (const char* failure = queue->complete_chunks(*worker_)) {
      op.failed_peer = queue->awaited_peer();
      op.failure = failure;
    }
    if (!queue->done()) {
      if (index++ == turn_) op.awaited_peer = queue->awaited_peer();
      ++queue;
      continue;
    }
    queue = queues_.erase(queue);
    --op.unfinished;
  }
  busy_ = !queues_.empty();
}

void DataWorker::run() {
  using Clock = std::chrono::steady_clock;
  // Calls often follow each other, and waking a thread takes tens of microseconds.
  constexpr std::chrono::microseconds kLinger(200);
  std::unique_lock held(mutex_);
  for (Clock::time_point last_busy; !stopping_;) {
    if (busy_) last_busy = Clock::now();
    if (Clock::now() - last_busy > kLinger) {
      awake_ = false;
      wake_.wait(held);
      awake_ = true;
      last_busy = Clock::now();
    }
    advance();
    held.unlock();
    do std::this_thread::yield();
    while (callers_ > 0);
    held.lock();
  }
}

}  // namespace gpucoll
