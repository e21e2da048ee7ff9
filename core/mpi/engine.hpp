// The engine: takes each call from the component, and keeps all pending ones moving.
#pragma once

#include "core/context/progress_thread.hpp"
#include "core/mpi/request.hpp"

namespace gpucoll {

class Engine {
 public:
  Engine(const gpucoll_services& services, const gpucoll_settings& settings, const gpucoll_job& job)
      : process_(services, settings, job) {
    if (process_.network) ensure_progress_thread();
  }

  /// The one that the component has opened, or null.
  static Engine* instance();

  Process& process() { return process_; }

  /// Returns an MPI error code, or throws.
  int call(const std::shared_ptr<Team>& team, const gpucoll_args& args, void** handle);
  void start(Request& request);
  void destroy(Request* request);
  /// Open MPI's progress callback.
  int progress();
  /// Releases memory that the helper thread has found to be unused. It needs a thread of the
  /// application's, without the mutex.
  void reclaim_if_due();

  /// Is called, with the process's mutex and on any thread, until it returns true.
  using Callback = std::function<bool()>;
  void add_callback(Callback callback);
  /// Keeps all calls and chores moving until `done`, which has the mutex, is true.
  void wait_for(const std::function<bool()>& done);

 private:
  int call_in_step(const std::shared_ptr<Team>& team, const gpucoll_args& args, void** handle);
  int take(const std::shared_ptr<Team>& team, Sequence& sequence, const gpucoll_args& args,
           void** handle);
  bool all_ranks_see(Team& team, const Sequence& sequence, const Call& call);
  int run_blocking(Team& team, Sequence& sequence, const Call& call);
  int run_staged(Team& team, const Sequence& sequence, const Call& call, Operation* operation);
  int run_stock(Team& team, const Call& call, const Staging* staging);
  int begin(const std::shared_ptr<Team>& team, const Call& call, void** handle);
  void set_going(Request& request, std::unique_lock<std::mutex>& lock);

  /// Polls, with Open MPI's progress running, until `done` is true. It holds the mutex for that.
  template <class Done>
  void wait_until(const Done& done);
  bool advance_all();
  void enlist(Request& request);
  void attend_network();

  ProgressThread& ensure_progress_thread();
  void place_progress_thread();
  ProgressThread::Finding help();
  ProgressThread::Finding mind_network();
  std::optional<int> arm();
  void collect_garbage();

  Process process_;
  // Under the process's mutex.
  std::vector<Operation*> operations_;  ///< but for those that wait in their sequences
  std::vector<Request*> requests_;      ///< those whose operations rest
  std::vector<Callback> callbacks_;
  bool attended_ = false;
  // The helper's own.
  bool placed_ = false;
  uint64_t seen_activity_ = 0;

  std::atomic<size_t> pending_requests_ = 0;  ///< changed under the mutex
  std::atomic<bool> reclaim_due_ = false;
  std::atomic<bool> polling_ = false;
  std::vector<Request*> polled_;  ///< belongs to whoever set `polling_`
  std::optional<ProgressThread> progress_thread_;
};

}  // namespace gpucoll
