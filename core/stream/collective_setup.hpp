// A set-up for stream calls, which all ranks of a team go through together and which ends alike on
// all. Stream calls vote only here, because a CUDA graph runs their kernels without any host code.
#pragma once

#include "core/agree/agreement.hpp"

namespace gpucoll {

class CollectiveSetup : private Voter {
 public:
  /// Needs the process's mutex. It neither waits nor throws, and returns `is_over`.
  bool advance();
  [[nodiscard]] bool is_over() const { return over_.load(std::memory_order_acquire); }
  /// Throws the error that the set-up has ended with, if any.
  void check() const;

 protected:
  /// Needs the process's mutex and a thread inside MPI. All ranks must give the same `bytes`.
  CollectiveSetup(Team& team, uint64_t bytes);

  /// Fills in what the ranks of this node need to know.
  virtual void describe(CallDescriptor& descriptor) = 0;
  /// Makes one attempt. If the result is empty, the attempt goes on at the next call.
  virtual std::optional<Status> try_set_up(std::span<CallDescriptor* const> descriptors,
                                           Capabilities& capabilities) = 0;
  /// Is called once all ranks are ready.
  virtual void conclude(const Capabilities& /*capabilities*/) {}

  Process& process_;
  Team& team_;
  const CommConfig::Snapshot& config_;
  const uint64_t tag_;  ///< All ranks have the same tag, and never use it again.

 private:
  void publish();
  void step();
  void end();
  std::optional<Proposal> attempt(Agreement& agreement) final;
  bool accept(const Vote& result) final;

  const Signature signature_;
  std::optional<Agreement> agreement_;
  Watchdog watchdog_;
  bool fails_everywhere_ = false;  ///< Every rank finds the next error by itself, from the vote.
  std::exception_ptr failure_;
  std::atomic<bool> over_ = false;
};

}  // namespace gpucoll
