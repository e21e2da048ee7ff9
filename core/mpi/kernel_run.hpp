// Runs a prepared call's kernel until it has finished, together with the proxy that moves its data
// between nodes. No method waits, except `abort`, and all need the process's mutex.
//
// A kernel that has spun for a peer for too long saves its state and exits, so that it never blocks
// the GPU. `poll` then launches it again.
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

  /// A `gated` kernel does nothing until `open_gate`, which hides its launch behind the vote.
  /// `proxy` is null if the call stays within the node.
  void start(const Options& options, bool gated, Proxy* proxy, uint64_t tag) {
    if (proxy != nullptr) (proxy_ = proxy)->start(prepared_.program, prepared_.flows, tag);
    if (prepared_.spill) {
      context_.device().upload(prepared_.spill.get(),
                               std::as_bytes(std::span(prepared_.spilled_body)), options.stream);
    }
    prepared_.program.resume = false;
    launch(options, gated, prepared_.suits_persistent_kernel);
  }

  /// Lets a gated kernel run, or makes it exit. Returns false until such an exit has happened.
  bool open_gate(bool go) {
    context_.device().decide(go);
    return go || context_.device().poll() != Device::Outcome::running;
  }

  Outcome poll() {
    if (proxy_ != nullptr && proxy_->progress()) proxy_ = nullptr;
    const Device::Outcome outcome = context_.device().poll();
    if (outcome == Device::Outcome::running) return Outcome::running;
    if (outcome == Device::Outcome::finished)
      return proxy_ == nullptr ? Outcome::finished : Outcome::running;
    // The kernel has yielded, or a persistent kernel has exited before the program reached it.
    prepared_.program.resume = outcome == Device::Outcome::yielded;
    return Outcome::needs_launch;
  }

  void launch_again(const Options& options) { launch(options, false, false); }

  void abort() const {
    if (launched_) context_.device().abort();
  }

  [[nodiscard]] bool needs_proxy() const { return proxy_ != nullptr; }

 private:
  void launch(const Options& options, bool gated, bool may_be_persistent) {
    prepared_.program.spin_timeout_ns = options.spin_timeout_ns;
    prepared_.program.gated = gated;
    if (context_.run(prepared_.program, options.stream, may_be_persistent))
      team_.add(counter_standby_calls, 1);
    launched_ = true;
  }

  Team& team_;
  DeviceContext& context_;
  PreparedCall& prepared_;
  Proxy* proxy_ = nullptr;  ///< This is set while the proxy works for this call.
  bool launched_ = false;
};

}  // namespace gpucoll
