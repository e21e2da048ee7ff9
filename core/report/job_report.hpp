// Collects the profiles of a job's ranks, and prints or writes what the settings ask for.
//
// With reporting off, this class does nothing. Its methods need a thread that may call the
// services, without the process's mutex, and they never throw.
#pragma once

#include <future>

#include "core/context/team.hpp"

namespace gpucoll {

class JobReport {
 public:
  /// Every rank makes one for the team of all ranks, which must outlive it. It does not
  /// communicate.
  explicit JobReport(Team& world) noexcept;
  ~JobReport() { stop_saving(); }

  /// All ranks call this after their last calls, within a few seconds of each other. Each waits
  /// until rank 0 has collected its profile, or has given up.
  void finish() noexcept;
  /// Any ranks may call this when the job is about to end early. One of them reports.
  void abort() noexcept;

 private:
  void find_addresses(int ranks);
  void finish_on_first_rank();
  void save_periodically(const std::shared_future<void>& stopped);
  void stop_saving();
  /// Returns the lines for people. Only a report that `is_final` has a timeline.
  std::vector<std::string> collect(const char* state, bool is_final);
  void print(const std::vector<std::string>& lines) const;

  Team& world_;
  Process& process_;
  std::vector<const Address*> addresses_;  ///< A rank that does not report has none.
  std::atomic<bool> is_over_ = false;
  std::promise<void> stop_;
  std::thread saver_;
};

}  // namespace gpucoll
