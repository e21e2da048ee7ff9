// A meeting: a set-up for stream calls that all ranks of a team go through together, and that ends
// alike on all. It is their only agreement, since a graph's kernels run with no host to ask.
#pragma once

#include "core/agree/watchdog.hpp"

namespace gpucoll {

class CollectiveSetup {
 public:
  virtual ~CollectiveSetup() = default;
  CollectiveSetup(const CollectiveSetup&) = delete;
  CollectiveSetup& operator=(const CollectiveSetup&) = delete;

  /// With the process's mutex. It neither waits nor throws, and returns `over`.
  bool advance();
  [[nodiscard]] bool over() const { return over_.load(std::memory_order_acquire); }
  /// Once it is over: throws what it has failed of, if anything.
  void check() const;

 protected:
  /// With the process's mutex, on a thread inside MPI. All ranks must give the same `bytes`.
  CollectiveSetup(Process& process, Team& team, uint64_t bytes);

  /// Fills in what the ranks of this node need to know.
  virtual void describe(CallDescriptor& descriptor) = 0;
  /// Empty if it has to be called again before it can tell.
  virtual std::optional<Status> attempt(std::span<CallDescriptor* const> descriptors,
                                        Capabilities& capabilities) = 0;
  virtual void conclude(const Capabilities& capabilities) = 0;

  Process& process_;
  Team& team_;
  const CommConfig::Snapshot& config_;
  uint64_t tag_ = 0;  ///< the same on all ranks, and never used again

 private:
  bool proceed();
  /// In a handler.
  void fail(const std::exception& error);
  void end();
  void descriptor();
  std::optional<Status> decide();
  bool accept(const Vote& tally);

  Signature signature_;
  std::optional<Agreement> agreement_;
  Watchdog watchdog_;
  Vote blank_;
  bool voted_ = false;
  bool counting_ = false;  ///< what fails now, fails on all ranks
  std::exception_ptr failure_;
  std::atomic<bool> over_ = false;
};

}  // namespace gpucoll
