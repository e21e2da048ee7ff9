#include "transports/ucx/data_worker.hpp"

#include "util/thread.hpp"

namespace gpucoll {

DataWorker::DataWorker(std::unique_ptr<Worker> worker, bool has_thread)
    : worker_(std::move(worker)) {
  if (has_thread) thread_ = start_thread("gpucoll pump", [this] { run(); });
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

/// Spins, since the thread holds the mutex for less time than sleeping would take.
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

void DataWorker::take(std::list<ChunkQueue>& list, std::list<ChunkQueue>::iterator stream,
                      const Bytes& receiver) {
  std::unique_lock held = lock();
  if (stream->sends && !worker_->knows(stream->connection))
    worker_->connect(stream->connection, receiver);
  streams_.splice(streams_.end(), list, stream);
  const bool news = !loaded_.exchange(true);
  held.unlock();
  if (news && !awake_) wake_.notify_one();
}

void DataWorker::drop(const ProxyOp& op) {
  const std::unique_lock held = lock();
  streams_.remove_if([&](const ChunkQueue& stream) { return &stream.op == &op; });
  loaded_ = !streams_.empty();
}

void DataWorker::advance_if(bool loaded) {
  if (awake_ || loaded_ != loaded) return;
  if (const std::unique_lock held(mutex_, std::try_to_lock); held && !awake_) advance();
}

void DataWorker::advance() {
  for (ChunkQueue& stream : streams_) stream.begin_chunks(*worker_);
  worker_->progress();
  for (auto stream = streams_.begin(); stream != streams_.end();) {
    ProxyOp& op = stream->op;
    if (const char* failure = stream->complete_chunks(*worker_)) {
      op.failed_peer = stream->flow.peer;
      op.failure = failure;
    }
    if (!stream->done()) {
      ++stream;
      continue;
    }
    stream = streams_.erase(stream);
    --op.unfinished;
  }
  loaded_ = !streams_.empty();
}

void DataWorker::run() {
  using Clock = std::chrono::steady_clock;
  // Calls often follow each other, and waking takes tens of microseconds.
  constexpr std::chrono::microseconds kLinger(200);
  std::unique_lock held(mutex_);
  for (Clock::time_point last_loaded; !stopping_;) {
    if (loaded_) last_loaded = Clock::now();
    if (Clock::now() - last_loaded > kLinger) {
      awake_ = false;
      wake_.wait(held);
      awake_ = true;
      last_loaded = Clock::now();
    }
    advance();
    held.unlock();
    do std::this_thread::yield();
    while (callers_ > 0);
    held.lock();
  }
}

}  // namespace gpucoll
