#include "nccl/entry.hpp"

#include <shared_mutex>

#include "core/stream/dispatch.hpp"

namespace gpucoll::nccl {
namespace {

struct HandleTable {
  std::shared_mutex mutex;
  uintptr_t last = 0;  ///< No handle is used twice, so a stale one is always refused.
  std::unordered_map<ncclComm_t, std::shared_ptr<Communicator>> comms;
};

HandleTable& handle_table() {
  static auto* const table = new HandleTable;  // A destructor would wait for the GPU at the exit.
  return *table;
}

[[noreturn]] void refuse_handle() {
  throw Error(Error::Kind::argument, "the communicator is null, destroyed or not gpucoll's");
}

/// A group's stream calls for one rank of one job.
struct RankCalls {
  Job* job;
  std::vector<std::shared_ptr<Communicator>> comms{};
  std::vector<StreamOp> ops{};
};

struct ThreadGroup {
  int depth = 0;
  std::vector<RankCalls> ranks;
  std::vector<Completion> awaited;
  bool has_nonblocking_task = false;
  std::exception_ptr failure;  ///< The first error in the group.
};

thread_local ThreadGroup thread_group;

/// Ends the outermost group. All ranks put its jobs in the same order.
ThreadGroup close_thread_group() {
  ThreadGroup group = std::exchange(thread_group, {});
  if (group.failure) std::rethrow_exception(group.failure);
  for (const Completion& task : group.awaited) task.get();
  for (const RankCalls& rank : group.ranks) {
    for (const auto& comm : rank.comms) comm->last_task().wait();
  }
  std::ranges::sort(group.ranks, {}, [](const RankCalls& rank) { return rank.job->id(); });
  return group;
}

/// On the CPU backend a stream call ends before it returns, so each rank needs a thread there.
void launch_all(std::span<const RankCalls> ranks) {
  std::vector<std::future<void>> running;
  for (const RankCalls& rank : ranks) {
    const auto launch = [&rank] { dispatch(rank.job->progress(), rank.ops); };
    if (ranks.size() == 1 || rank.job->process().settings.backend == GPUCOLL_BACKEND_CUDA) {
      launch();
    } else {
      running.push_back(std::async(std::launch::async, launch));
    }
  }
  for (std::future<void>& one : running) one.get();
}

}  // namespace

ncclComm_t add_handle(std::shared_ptr<Communicator> comm) {
  HandleTable& table = handle_table();
  const std::lock_guard lock(table.mutex);
  return table.comms.emplace(reinterpret_cast<ncclComm_t>(++table.last), std::move(comm))
      .first->first;
}

std::shared_ptr<Communicator> find_handle(ncclComm_t handle) {
  HandleTable& table = handle_table();
  const std::shared_lock lock(table.mutex);
  const auto found = table.comms.find(handle);
  if (found == table.comms.end()) refuse_handle();
  return found->second;
}

std::shared_ptr<Communicator> remove_handle(ncclComm_t handle) {
  HandleTable& table = handle_table();
  const std::lock_guard lock(table.mutex);
  const auto node = table.comms.extract(handle);
  if (!node) refuse_handle();
  return node.mapped();
}

bool in_group() { return thread_group.depth > 0; }

void fail_group() {
  if (in_group() && !thread_group.failure) thread_group.failure = std::current_exception();
}

void submit(const std::shared_ptr<Communicator>& comm, StreamOp op) {
  Job& job = comm->job();
  if (!in_group()) {
    comm->last_task().wait();  // All ranks must have the same windows when they select a route.
    return dispatch(job.progress(), {&op, 1});
  }
  std::vector<RankCalls>& ranks = thread_group.ranks;
  const auto found = std::ranges::find(ranks, &job, &RankCalls::job);
  RankCalls& rank = found != ranks.end() ? *found : ranks.emplace_back(RankCalls{&job});
  if (std::ranges::count(rank.comms, comm) == 0) rank.comms.push_back(comm);
  rank.ops.push_back(std::move(op));
}

ncclResult_t conclude(const Completion& task, bool blocking) {
  if (!in_group()) {
    if (blocking) task.get();
    return blocking ? ncclSuccess : ncclInProgress;
  }
  if (blocking) thread_group.awaited.push_back(task);
  thread_group.has_nonblocking_task |= !blocking;
  return ncclSuccess;
}

extern "C" {

ncclResult_t ncclGroupStart() {
  ++thread_group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return enter(__func__, [] {
    if (!in_group()) throw Error(Error::Kind::usage, "this thread has no group to end");
    if (--thread_group.depth > 0) return ncclSuccess;
    const ThreadGroup group = close_thread_group();
    launch_all(group.ranks);
    return group.has_nonblocking_task ? ncclInProgress : ncclSuccess;
  });
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* info) {
  return enter(__func__, [&] {
    if (!in_group()) throw Error(Error::Kind::usage, "this thread has no group to end");
    if (--thread_group.depth > 0)
      throw Error(Error::Kind::usage, "only an outermost group can be estimated");
    const ThreadGroup group = close_thread_group();
    const ncclSimInfo_t blank = NCCL_SIM_INFO_INITIALIZER;
    if (pointee(info).magic != blank.magic)
      throw Error(Error::Kind::argument, "an ncclSimInfo_t must start as its initializer");
    // The ranks of one job run at the same time, and the jobs one after another.
    std::map<uint64_t, double> seconds;
    for (const RankCalls& rank : group.ranks) {
      double& longest = seconds[rank.job->id()];
      longest = std::max(longest, estimate(rank.job->progress(), rank.ops));
    }
    info->estimatedTime = 0;
    for (const auto& [job, time] : seconds) info->estimatedTime += static_cast<float>(time * 1e6);
  });
}

}  // extern "C"
}  // namespace gpucoll::nccl
