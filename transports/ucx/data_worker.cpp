#include "transports/ucx/data_worker.hpp"

#include "util/thread.hpp"

namespace gpucoll {

Pump::Pump(std::unique_ptr<Worker> worker, bool has_thread) : worker_(std::move(worker)) {
  if (has_thread) thread_ = start_thread("gpucoll pump", [this] { run(); });
}

Pump::~Pump() {
  if (!thread_.joinable()) return;
  {
    const std::unique_lock held = lock();
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

/// Spins, since the thread holds the mutex for less time than sleeping would take.
std::unique_lock<std::mutex> Pump::lock() {
  ++callers_;
  while (!mutex_.try_lock()) std::this_thread::yield();
  --callers_;
  return {mutex_, std::adopt_lock};
}

std::shared_ptr<void> Pump::enrol(const Worker::Memory& memory) {
  const std::unique_lock held = lock();
  return {nullptr, [this, registration = worker_->enrol(memory)](void*) mutable {
            const std::unique_lock releasing = lock();
            registration.reset();
          }};
}

void Pump::take(std::list<ChunkStream>& list, std::list<ChunkStream>::iterator stream,
                const Bytes& receiver) {
  std::unique_lock held = lock();
  if (stream->sends && !worker_->knows(stream->connection))
    worker_->connect(stream->connection, receiver);
  streams_.splice(streams_.end(), list, stream);
  const bool news = !loaded_.exchange(true);
  held.unlock();
  if (news && !awake_) wake_.notify_one();
}

void Pump::drop(const Haul& haul) {
  const std::unique_lock held = lock();
  streams_.remove_if([&](const ChunkStream& stream) { return &stream.haul == &haul; });
  loaded_ = !streams_.empty();
}

void Pump::advance_if(bool loaded) {
  if (awake_ || loaded_ != loaded) return;
  if (const std::unique_lock held(mutex_, std::try_to_lock); held && !awake_) advance();
}

void Pump::advance() {
  for (ChunkStream& stream : streams_) stream.begin_chunks(*worker_);
  worker_->progress();
  for (auto stream = streams_.begin(); stream != streams_.end();) {
    Haul& haul = stream->haul;
    if (const char* failure = stream->complete_chunks(*worker_)) {
      haul.failed_peer = stream->flow.peer;
      haul.failure = failure;
    }
    if (!stream->done()) {
      ++stream;
      continue;
    }
    stream = streams_.erase(stream);
    --haul.unfinished;
  }
  loaded_ = !streams_.empty();
}

void Pump::run() {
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
