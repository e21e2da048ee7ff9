// A job is the ranks that start from one unique id. Each has an `Engine`, as a rank of an MPI job
// does, and gives it the services that Open MPI would. The communicators that are split from the
// job's first one are further teams of that engine.
#pragma once

#include <future>
#include <set>

#include "core/mpi/engine.hpp"
#include "core/report/job_report.hpp"
#include "nccl/bootstrap.hpp"
#include "nccl/config.hpp"

namespace gpucoll::nccl {

class Job;

/// A rank's place in a communicator.
struct Place {
  std::shared_ptr<Job> job;
  std::vector<int> members;  ///< as ranks of the job
  int rank = 0;
  uint64_t id = 0;  ///< The job's first communicator has the job's id.
};

/// What the core's services know as a communicator.
struct CommHandle {
  Place place;
  Config config;
};

/// These return the handles that the core's services take.
void* type_handle(ncclDataType_t type);
void* in_place_handle();

class Job {
 public:
  /// Waits for all ranks, and returns the place in the first communicator.
  static Place start(const UniqueId& id, int rank, int size, uintptr_t context,
                     const Config& config, const std::stop_token& stop);

  [[nodiscard]] uint64_t id() const { return id_; }
  [[nodiscard]] uintptr_t context() const { return context_; }
  [[nodiscard]] const Bootstrap& bootstrap() const { return bootstrap_; }
  [[nodiscard]] const Bytes& address_of(int rank) const { return addresses_[rank]; }
  Process& process() { return engine_->process(); }
  Progress& progress() { return engine_->progress(); }

  /// The handle must outlive the team.
  std::shared_ptr<Team> make_team(CommHandle& handle);

  ncclRedOp_t add_op(const Reduction& reduction);
  void remove_op(ncclRedOp_t op);
  /// Throws for an operation that does not exist.
  void* op_handle(ncclRedOp_t op);

 private:
  struct Registry;

  Job(const UniqueId& id, int rank, int size, uintptr_t context, const Config& config,
      const std::stop_token& stop);
  void start_engine(const std::stop_token& stop);
  void leave();

  const uint64_t id_;
  const uintptr_t context_;
  const Config config_;
  const std::string host_;
  const int rank_;
  const Bootstrap bootstrap_;
  std::vector<int> ranks_;
  std::vector<Bytes> addresses_;
  std::optional<Engine> engine_;
  // The report has a team of its own, since any of the job's communicators may be the last to end.
  std::optional<CommHandle> report_comm_;
  std::shared_ptr<Team> report_team_;
  std::optional<JobReport> report_;
  std::mutex ops_mutex_;
  std::set<int> own_ops_;
  bool has_left_ = false;
  std::future<void> farewell_;  ///< It waits for the report, and across nodes for all ranks.
};

}  // namespace gpucoll::nccl
