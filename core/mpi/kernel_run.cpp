#include "core/mpi/kernel_run.hpp"

#include "core/algorithms/doubling.hpp"

namespace gpucoll {

void KernelRun::start(const Options& options, bool gated, CallProxy* proxy, const CallId& call_id,
                      int attempt) {
  if (proxy != nullptr) (proxy_ = proxy)->start(prepared_.program, prepared_.flows, call_id.tag());
  if (prepared_.spill) {
    context_.device().upload(prepared_.spill.get(),
                             std::as_bytes(std::span(prepared_.spilled_body)), options.stream);
  }
  prepared_.program.resume = false;
  gated_ = gated;
  apply(options);
  if (context_.run(prepared_.program, options.stream, prepared_.suits_persistent_kernel,
                   prepared_.recording))
    team_.add(counter_standby_calls, 1);
  launched_ = true;
  if (prepared_.route.speculative) {
    message_proxy_.emplace(team_, context_.message_links(), call_id, attempt, prepared_.program,
                           prepared_.flows);
  }
}

void KernelRun::launch_again(const Options& options) {
  apply(options);
  context_.run_again(prepared_.program, options.stream);
  outcome_ = Device::Outcome::running;
}

void KernelRun::apply(const Options& options) {
  Program& program = prepared_.program;
  if (program.spin_timeout_ns != options.spin_timeout_ns || program.gated != gated_)
    prepared_.recording = {};
  program.spin_timeout_ns = options.spin_timeout_ns;
  program.gated = gated_;
}

KernelRun::Outcome KernelRun::advance(bool collects) {
  if (proxy_ != nullptr && proxy_->progress()) proxy_ = nullptr;
  const bool moved_all = message_proxy_ ? message_proxy_->progress(collects) : proxy_ == nullptr;
  if (outcome_ == Device::Outcome::running) outcome_ = context_.device().poll();
  if (outcome_ == Device::Outcome::running) return Outcome::running;
  if (outcome_ == Device::Outcome::finished)
    return moved_all ? Outcome::finished : Outcome::running;
  // The kernel has yielded, or a persistent kernel has exited before the program reached it.
  prepared_.program.resume = outcome_ == Device::Outcome::yielded;
  return Outcome::needs_launch;
}

/// A kernel that has yielded may be waiting for a node that has not made the call. It stays off the
/// GPU unless a vote is waiting for its next chunk.
void KernelRun::speculate(const Options& options) {
  if (!message_proxy_) return;
  const bool collects = team_.index() > 0;  // A leader's vote fills the inbox.
  if (advance(collects) == Outcome::needs_launch &&
      (message_proxy_->holds_votes() || outcome_ == Device::Outcome::missed))
    launch_again(options);
}

/// With other plans, a vote that waited for a chunk would delay the vote's later rounds.
MessageProxy* KernelRun::vote_carrier() {
  const bool follows_vote = team_.cluster().nodes() <= Doubling::kMaxInOneRound ||
                            prepared_.route.algorithm == Algorithm::doubling;
  return message_proxy_ && follows_vote ? &*message_proxy_ : nullptr;
}

void KernelRun::confirm() {
  if (std::exchange(gated_, false)) context_.device().decide(true);
  if (message_proxy_) message_proxy_->progress(false);  // The last vote has brought a chunk.
}

/// A speculative kernel runs to its end, so that the counters of the node's links stay in step.
bool KernelRun::cancel(const Options& options) {
  if (!message_proxy_) {
    context_.device().decide(false);
    return context_.device().poll() != Device::Outcome::running;
  }
  message_proxy_->abandon();
  const Outcome outcome = advance(false);
  if (outcome == Outcome::needs_launch) launch_again(options);
  if (outcome != Outcome::finished) return false;
  context_.device().copy_now(prepared_.restores);
  return true;
}

}  // namespace gpucoll
