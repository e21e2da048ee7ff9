// Runs a prepared call's kernel until it has finished, together with the proxy that moves its data
// between nodes. No method waits, except `abort`, and all need the process's mutex.
//
// A kernel that has spun for a peer for too long saves its state and exits, so that it never blocks
// the GPU. `poll` then asks for another launch.
#pragma once

#include "core/mpi/prepare.hpp"

namespace gpucoll {

class KernelRun {
 public:
  struct Options {
    Stream stream;
    uint32_t spin_timeout_ns;
  };

  enum class Outcome { running, needs_launch, finished };

  KernelRun(Team& team, DeviceContext& device_context, PreparedCall& prepared)
      : team_(team), context_(device_context), prepared_(prepared) {}
  ~KernelRun() {
    if (proxy_ != nullptr) proxy_->stop();
  }
  KernelRun(const KernelRun&) = delete;
  KernelRun& operator=(const KernelRun&) = delete;

  /// A `gated` kernel does nothing until `confirm`, which hides its launch behind the vote. `proxy`
  /// is null if the call stays within the node, or if its route is speculative.
  void start(const Options& options, bool gated, CallProxy* proxy, const CallId& call_id,
             int attempt);
  Outcome poll() { return advance(true); }
  void launch_again(const Options& options);

  // These serve a kernel that was started before the vote had ended.

  /// Moves a speculative kernel's chunks while the vote goes on.
  void speculate(const Options& options);
  /// Returns the proxy whose chunks follow the rounds of the vote, or null.
  MessageProxy* vote_carrier();
  void confirm();
  /// Undoes the start. Returns false until the kernel has exited, and the output is as it was.
  bool cancel(const Options& options);

  void abort() const {
    if (launched_) context_.device().abort();
  }

  [[nodiscard]] bool needs_proxy() const { return proxy_ != nullptr || message_proxy_; }

 private:
  void apply(const Options& options);
  Outcome advance(bool collects);

  Team& team_;
  DeviceContext& context_;
  PreparedCall& prepared_;
  CallProxy* proxy_ = nullptr;  ///< This is set while the proxy works for this call.
  std::optional<MessageProxy> message_proxy_;
  Device::Outcome outcome_ = Device::Outcome::running;  ///< Of the last launch.
  bool gated_ = false;
  bool launched_ = false;
};

}  // namespace gpucoll
