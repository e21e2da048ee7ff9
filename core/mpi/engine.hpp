// The entry to the core for MPI calls. It sends a call on host memory straight to the stock
// component, and runs any other call through an `Operation`.
#pragma once

#include "core/context/progress.hpp"
#include "core/mpi/graph_check.hpp"
#include "core/mpi/recent_calls.hpp"
#include "core/mpi/request.hpp"

/// What the host program holds for a communicator. Pending requests share its team.
struct gpucoll_team {
  std::shared_ptr<gpucoll::Team> team;
  bool inside_stock = false;  ///< A stock component is running, and may call collectives itself.
  gpucoll::RecentCalls recent_calls{};
  gpucoll::GraphCheck graph_check{};
};

namespace gpucoll {

/// All public methods need a thread of the application's, without the process's mutex.
class Engine final : private PendingCalls {
 public:
  Engine(const gpucoll_services& services, const gpucoll_settings& settings,
         const gpucoll_job& job);

  Process& process() { return process_; }
  Progress& progress() { return progress_; }

  gpucoll_team* create_team(const gpucoll_comm& comm);

  /// Returns an MPI error code, or throws. A request is returned through `handle`.
  int call(gpucoll_team& comm, const gpucoll_args& args, void** handle);
  void start(Request& request);
  void destroy(Request* request);

  /// This is Open MPI's progress callback. It returns the number of requests that it has completed.
  int poll();

 private:
  Sequence& sequence_of(Team& team, const gpucoll_args& args) const;
  int dispatch(gpucoll_team& comm, Sequence& sequence, const gpucoll_args& args, void** handle);
  std::optional<int> repeat(gpucoll_team& comm, RecentCalls::Entry& entry,
                            const gpucoll_args& args);
  int run_blocking(gpucoll_team& comm, Sequence& sequence, const Call& call,
                   RecentCalls::Entry* recent);
  std::optional<int> await(gpucoll_team& comm, Operation& operation, const gpucoll_args& args,
                           uint64_t bytes);
  int run_staged(gpucoll_team& comm, const Sequence& sequence, const Call& call,
                 Operation* operation);
  int run_stock(gpucoll_team& comm, const Call& call, const Staging* staging);
  int begin_request(const std::shared_ptr<Team>& team, const Call& call, void** handle);
  void activate(Request& request, std::unique_lock<std::mutex>& lock);
  void enlist(Request& request);

  bool advance_all() override;
  [[nodiscard]] bool empty() const override { return operations_.empty(); }
  [[nodiscard]] bool has_requests() const override { return pending_requests_ > 0; }
  [[nodiscard]] bool needs_proxy() const override {
    return std::ranges::any_of(operations_, &Operation::needs_proxy);
  }

  Process process_;

  // The process's mutex guards these three. `pending_requests_` may be read without it.
  std::vector<Operation*> operations_;  ///< Those that are neither at rest nor behind another.
  std::vector<Request*> requests_;      ///< Pending requests whose operations are at rest.
  std::atomic<size_t> pending_requests_ = 0;

  std::atomic<bool> polling_ = false;
  std::vector<Request*> polled_;  ///< This belongs to the thread that has set `polling_`.

  Progress progress_{process_, *this};  ///< It comes last, so that its thread stops first.
};

}  // namespace gpucoll
