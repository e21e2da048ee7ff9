// Runs the ranks of a job as threads of this process, without MPI.
//
// Each rank has an `Engine` of its own on the CPU backend, and gets its services from here. They
// know two communicators of all ranks, one datatype (int32) and one operation (sum). Their stock
// component has only Allreduce, and serves only one communicator. Each service delays its caller at
// random, so that seeds vary the schedule.
#pragma once

#include <barrier>
#include <deque>
#include <functional>
#include <random>

#include "core/mpi/engine.hpp"

namespace gpucoll::test {

/// The error codes that the services give the core.
enum ErrorCode { kUsageError = 1, kPeerError, kOtherError };

class Job;

/// A request of the application's, or one of the stock component's.
struct FakeRequest;

class Rank {
 public:
  static constexpr int kCommunicators = 2;

  Rank(Job& job, int rank, uint64_t seed);

  [[nodiscard]] int rank() const { return info_.rank; }
  [[nodiscard]] Engine& engine() { return *engine_; }
  [[nodiscard]] Team& team(int comm = 0) const { return *comms_.at(comm)->team; }

  static gpucoll_args allreduce_args(gpucoll_form form, void* input, void* output, size_t count);
  static void* in_place();

  /// Makes a collective call as the component does, and returns its error code.
  int call(const gpucoll_args& args, FakeRequest** request = nullptr, int comm = 0);
  void start(FakeRequest* request);
  /// Runs progress until the request has completed, and returns its error code.
  int wait(FakeRequest* request);
  void free(FakeRequest* request);

  /// Waits for all ranks, outside gpucoll.
  void barrier();

  /// These take effect if they are set before the job runs.
  gpucoll_settings settings{};

 private:
  friend class Job;
  friend struct Services;

  void run(const std::function<void(Rank&)>& body);
  void delay();

  Job& job_;
  gpucoll_job info_;
  std::mt19937_64 random_;
  std::optional<Engine> engine_;
  std::array<std::unique_ptr<gpucoll_team>, kCommunicators> comms_;
  Bytes address_;
  size_t stock_calls_ = 0;
};

class Job {
 public:
  static constexpr int kRanks = 8;

  explicit Job(uint64_t seed);

  [[nodiscard]] std::deque<Rank>& ranks() { return ranks_; }

  /// Runs `body` on a thread for each rank, and returns all that gpucoll has printed.
  std::string run(const std::function<void(Rank&)>& body);

 private:
  friend class Rank;
  friend struct Services;

  /// One Allreduce of the stock component.
  struct Sum {
    int arrivals = 0;
    std::vector<int32_t> values;
  };

  std::deque<Rank> ranks_;
  std::barrier<> barrier_{kRanks};
  std::mutex mutex_;  ///< It guards the members below.
  std::map<size_t, Sum> sums_;
  std::string printed_;
};

}  // namespace gpucoll::test
