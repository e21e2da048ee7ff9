#include "transports/ucx/data_worker.hpp"

#include "util/thread.hpp"

namespace gpucoll {

DataWorker::DataWorker(std::unique_ptr<Worker> home, Setup setup, bool has_thread)
    : home_(std::move(home)), setup_(std::move(setup)) {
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

Worker::Traffic DataWorker::traffic() const {
  const std::lock_guard held(others_mutex_);
  Worker::Traffic sum = home_->traffic();
  for (const auto& [nic, worker] : others_) sum += worker->traffic();
  return sum;
}

Worker& DataWorker::towards(uint64_t subnet) {
  const auto rail = setup_.rails.find(subnet);
  return rail == setup_.rails.end() ? *home_ : other(Worker::Role::data, rail->second);
}

Worker& DataWorker::fallback() { return other(Worker::Role::data_over_tcp, ""); }

/// Kernels are running by now, so the new worker must do without CUDA.
Worker& DataWorker::other(Worker::Role role, const std::string& nic) {
  if (const auto found = others_.find(nic); found != others_.end()) return *found->second;
  std::unique_ptr made = make_worker(role, {.devices = nic,
                                            .traffic_class = setup_.options.traffic_class,
                                            .job_size = setup_.options.job_size});
  const std::lock_guard held(others_mutex_);
  return *(others_[nic] = std::move(made));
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
  queues_.remove_if([&](const ChunkQueue& queue) {
    if (&queue.op == &op) put_budget_ += queue.bytes_in_flight();
    return &queue.op == &op;
  });
  busy_ = !queues_.empty();
}

void DataWorker::advance_if(bool busy) {
  if (awake_ || busy_ != busy) return;
  if (const std::unique_lock held(mutex_, std::try_to_lock); held && !awake_) advance();
}

/// The first pass sends what the kernel has written, and the second delivers what has arrived.
void DataWorker::advance() {
  advance_queues();
  home_->progress();
  for (const auto& [nic, worker] : others_) worker->progress();
  advance_queues();
  busy_ = !queues_.empty();
}

void DataWorker::advance_queues() {
  if (++turn_ >= queues_.size()) turn_ = 0;
  size_t index = 0;
  std::list<ChunkQueue> served;  // Queues that have put go last, so that all share the budget.
  for (auto next = queues_.begin(); next != queues_.end();) {
    const auto queue = next++;
    ProxyOp& op = queue->op;
    if (op.failure != nullptr) continue;
    const uint64_t started = queue->started();
    try {
      queue->advance(put_budget_);
    } catch (const std::exception& error) {
      op.failed_peer = queue->awaited_peer();
      op.failure = failures_.insert(error.what()).first->c_str();
      continue;
    }
    if (queue->done()) {
      queues_.erase(queue);
      --op.unfinished;
      continue;
    }
    if (index++ == turn_) op.awaited_peer.store(queue->awaited_peer(), std::memory_order_relaxed);
    if (queue->started() != started) served.splice(served.end(), queues_, queue);
  }
  queues_.splice(queues_.end(), served);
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
