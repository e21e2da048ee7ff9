#include "transports/ucx/proxy_thread.hpp"

#include "util/thread.hpp"

namespace gpucoll {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Clock::duration kSpin = 2ms;
constexpr Clock::duration kSleep = 50us;
constexpr uint32_t kPollsPerYield = 16;
/// For this long after a job, this thread drains the sockets. Then the progress thread takes over.
constexpr Clock::duration kDrain = 100ms;

Bytes key_of(const ProxyThread::Job& job) {
  const Program& program = job.program;
  Writer writer;
  writer.value(job.tag).value(program.protocol).value(program.channels).value(program.width);
  writer.value(program.rounds).value(program.paired).value(program.chunk_bytes);
  for (const Flow& flow : job.flows) {
    writer.value(flow.link);
    writer.field(std::as_bytes(std::span(flow.sends)))
        .field(std::as_bytes(std::span(flow.receives)));
  }
  return writer.bytes;
}

}  // namespace

ProxyThread::ProxyThread(Network& network, std::unique_ptr<Proxy> proxy, HostFlags& host_flags,
                         OnFailure on_failure)
    : network_(network),
      proxy_(std::move(proxy)),
      host_flags_(host_flags),
      on_failure_(std::move(on_failure)),
      thread_(start_thread("gpucoll proxy", [this] { run(); })) {}

ProxyThread::~ProxyThread() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

uint32_t ProxyThread::add(Job job, bool reusable) {
  const std::lock_guard lock(mutex_);
  do ++last_number_;
  while (last_number_ == 0 || jobs_.contains(last_number_));
  const uint32_t number =
      reusable ? reusable_.try_emplace(key_of(job), last_number_).first->second : last_number_;
  jobs_.try_emplace(number, Entry{std::move(job), reusable});
  wake_.notify_one();
  return number;
}

bool ProxyThread::aborted() const { return std::atomic_ref(host_flags_.abort).load() != 0; }

void ProxyThread::run() {
  try {
    for (Clock::time_point last_job; !stopping_ && !aborted();) {
      if (const uint32_t number = std::atomic_ref(host_flags_.proxy_job).load(); number != 0) {
        serve(number);
        last_job = Clock::now();
      } else {
        idle(Clock::now() - last_job);
      }
    }
  } catch (const std::exception& error) {
    on_failure_(error);
  }
  if (serving_ != nullptr) serving_->stop();
}

void ProxyThread::serve(uint32_t number) {
  std::unique_lock lock(mutex_);
  const Entry& entry = jobs_.at(number);
  lock.unlock();
  serving_ = entry.job.proxy;
  serving_->start(entry.job.program, entry.job.flows, entry.job.tag);
  std::atomic_ref(host_flags_.proxy_job) = 0;
  // A yield takes as long as several chunks, so most polls go without.
  for (uint32_t polls = 1; !serving_->progress(); ++polls) {
    if (aborted()) return;
    poll_network();
    if (polls % kPollsPerYield == 0) std::this_thread::yield();
  }
  lock.lock();
  if (!entry.reusable) jobs_.erase(number);
}

/// Address messages, and the tails of completed sends, may still be waiting for their sockets.
void ProxyThread::poll_network() {
  if (Clock::now() - polled_ < kSleep) return;
  network_.poll();
  proxy_->drain();
  polled_ = Clock::now();
}

void ProxyThread::idle(Clock::duration idle_for) {
  if (idle_for < kDrain) poll_network();
  if (idle_for < kSpin) return std::this_thread::yield();
  std::unique_lock lock(mutex_);
  if (stopping_) return;
  if (jobs_.empty() && idle_for > kDrain) return wake_.wait(lock);
  wake_.wait_for(lock, kSleep);
}

}  // namespace gpucoll
