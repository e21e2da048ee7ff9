#include "transports/ucx/proxy_thread.hpp"

#include "util/thread.hpp"

namespace gpucoll {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Clock::duration kSpin = 2ms;
constexpr Clock::duration kNap = 50us;
/// Until then it pushes on what is left in the sockets. Afterwards the helper thread does.
constexpr Clock::duration kTending = 100ms;

Bytes describe(const ProxyThread::Job& job) {
  const Program& program = job.program;
  Writer writer;
  writer.value(job.tag).value(program.protocol).value(program.channels).value(program.width);
  writer.value(program.rounds).value(program.chunk_bytes);
  for (const Flow& flow : job.flows) {
    writer.value(flow.peer).value(flow.link);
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
      thread_(start_thread("gpucoll ferry", [this] { run(); })) {}

ProxyThread::~ProxyThread() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

uint32_t ProxyThread::add(Job job, bool kept) {
  const std::lock_guard lock(mutex_);
  do ++last_number_;
  while (last_number_ == 0 || jobs_.contains(last_number_));
  const uint32_t number =
      kept ? kept_.try_emplace(describe(job), last_number_).first->second : last_number_;
  jobs_.try_emplace(number, Entry{std::move(job), kept});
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
        rest(Clock::now() - last_job);
      }
    }
  } catch (const std::exception& error) {
    on_failure_(error);
  }
  proxy_->stop();
}

void ProxyThread::serve(uint32_t number) {
  std::unique_lock lock(mutex_);
  const Entry& entry = jobs_.at(number);
  lock.unlock();
  proxy_->start(entry.job.program, entry.job.flows, entry.job.tag);
  std::atomic_ref(host_flags_.proxy_job) = 0;
  while (!proxy_->progress()) {
    if (aborted()) return;
    tend();
    std::this_thread::yield();
  }
  lock.lock();
  if (!entry.kept) jobs_.erase(number);
}

/// Its invitations, and the ends of its sends, may still be waiting for their sockets.
void ProxyThread::tend() {
  if (Clock::now() - tended_ < kNap) return;
  network_.listen();
  proxy_->drain();
  tended_ = Clock::now();
}

void ProxyThread::rest(Clock::duration idle) {
  if (idle < kTending) tend();
  if (idle < kSpin) return std::this_thread::yield();
  std::unique_lock lock(mutex_);
  if (stopping_) return;
  if (jobs_.empty() && idle > kTending) return wake_.wait(lock);
  wake_.wait_for(lock, kNap);
}

}  // namespace gpucoll
