#include "core/mpi/engine.hpp"

#include "core/agree/errors.hpp"
#include "core/context/trace.hpp"
#include "core/mpi/graph_check.hpp"
#include "transports/topology/locality.hpp"

namespace gpucoll {
namespace {

using Clock = std::chrono::steady_clock;

/// A small collective is over by then, and is not delayed by the system calls in Open MPI's
/// progress.
constexpr std::chrono::microseconds kTimeBeforeProgress(40);
constexpr std::chrono::microseconds kTimeBeforeProgressAcrossNodes(100);

/// How long a start stays to see its kernel launched: a few percent of the kernel's time, or as
/// long as a hasty call needs to hear from punctual peers. After that the helper takes over, which
/// costs tens of microseconds.
std::chrono::nanoseconds linger_for(uint64_t bytes, bool eager) {
  constexpr uint64_t kBytesPerNanosecond = 2048;
  constexpr uint64_t kEagerNs = 8'000;
  constexpr uint64_t kLongestNs = 25'000;
  return std::chrono::nanoseconds(
      std::clamp(bytes / kBytesPerNanosecond, eager ? kEagerNs : 0, kLongestNs));
}

}  // namespace

template <class Done>
void Engine::wait_until(const Done& done) {
  const auto delay = process_.network ? kTimeBeforeProgressAcrossNodes : kTimeBeforeProgress;
  bool overdue = false;
  for (std::optional<Clock::time_point> start;;) {
    {
      const std::lock_guard lock(process_.mutex);
      advance_all();
      attended_ = true;
      if (done()) return;
      if (overdue) attend_network();
    }
    const Clock::time_point now = Clock::now();
    if (!start) start = now;
    overdue = now - *start > delay;
    if (overdue) process_.services.progress();
  }
}

/// Whoever keeps the mutex from the helper takes on its duties to other nodes.
void Engine::attend_network() {
  if (!process_.network || !process_.vote_inbox || !process_.network->drain()) return;
  try {
    process_.vote_inbox->collect();
  } catch (const std::exception& error) {
    static_cast<void>(process_.report(error));
  }
}

/// Its time does not grow with the number of calls that wait for their turn.
bool Engine::advance_all() {
  bool progressed = false;
  size_t kept = 0;
  for (size_t next = 0; next < operations_.size(); ++next) {  // NOLINT(*-loop-convert): it grows
    Operation* operation = operations_[next];
    Sequence& sequence = operation->sequence();
    progressed |= operation->advance();
    if (operation->is_behind()) {
      sequence.waiting[operation->number()] = operation;
    } else if (!operation->rests()) {
      operations_[kept++] = operation;
    } else if (operation->request != nullptr) {
      enlist(*operation->request);
    }
    if (auto due = sequence.waiting.extract(sequence.decided)) operations_.push_back(due.mapped());
  }
  operations_.resize(kept);
  std::erase_if(callbacks_, [](const Callback& callback) { return callback(); });
  return progressed;
}

void Engine::enlist(Request& request) {
  if (!std::exchange(request.listed, true)) requests_.push_back(&request);
}

void Engine::add_callback(Callback callback) {
  const std::lock_guard lock(process_.mutex);
  ensure_progress_thread().alert();
  callbacks_.push_back(std::move(callback));
}

void Engine::wait_for(const std::function<bool()>& done) { wait_until(done); }

int Engine::call(const std::shared_ptr<Team>& team, const gpucoll_args& args, void** handle) {
  if (args.form == GPUCOLL_BLOCKING && (team->inside_stock || Collnet::serving()))
    return process_.services.comm.stock(team->handle(), &args, nullptr);
  const int error = call_in_step(team, args, handle);
  reclaim_if_due();
  return error;
}

/// A call that fails before it has a number takes one all the same.
int Engine::call_in_step(const std::shared_ptr<Team>& team, const gpucoll_args& args,
                         void** handle) {
  Sequence& sequence = team->sequence(args);
  if (team->size() == 1 || args.collective == coll_reduce_local)
    return take(team, sequence, args, handle);
  const uint64_t number = sequence.issued;
  try {
    return take(team, sequence, args, handle);
  } catch (const std::exception& error) {
    const std::lock_guard lock(process_.mutex);
    if (sequence.issued == number) skip_failed(process_, *team, sequence, error);
    throw;
  }
}

int Engine::take(const std::shared_ptr<Team>& team, Sequence& sequence, const gpucoll_args& args,
                 void** handle) {
  const gpucoll_services& services = process_.services;
  const bool blocking = args.form == GPUCOLL_BLOCKING;
  const Call call = process_.describe(team->shape_for(args.collective), args);
  team->show(args.collective, args.form);
  std::optional<Trace> trace;
  if (call.context() != 0)
    trace.emplace([&] {
      return fmt::format("{} {} B{}", name_of(args.collective, args.form), call.bytes(),
                         team->label());
    });
  if (!call.vacuous())
    return blocking ? run_blocking(*team, sequence, call) : begin(team, call, handle);
  if (!blocking) {
    *handle = services.request.create(team->handle(), nullptr, args.form == GPUCOLL_PERSISTENT);
  }
  return 0;
}

bool Engine::all_ranks_see(Team& team, const Sequence& sequence, const Call& call) {
  if (sequence.index != kTwoSidedSequence) return sequence.index != kOneSidedSequence;
  const std::lock_guard lock(process_.mutex);
  if (!team.graph_check) team.graph_check = std::make_unique<GraphCheck>();
  return team.graph_check->advance(process_, team, call.shape());
}

int Engine::run_blocking(Team& team, Sequence& sequence, const Call& call) {
  if (!process_.takes_part(call) || !all_ranks_see(team, sequence, call)) {
    if (call.needs_staging()) team.check_open();
    // MPI_Reduce_local comes on MPI_COMM_SELF from any thread, and nobody is listening there.
    if (team.size() > 1) sequence.skip();
    return call.needs_staging() ? run_staged(team, sequence, call, nullptr)
                                : run_stock(team, call, nullptr);
  }

  Operation operation(process_, team, call);
  {
    const std::lock_guard lock(process_.mutex);
    if (call.context() != 0) ensure_progress_thread();
    operation.enter(call, operations_.empty());
    operations_.push_back(&operation);
  }
  Collnet* collnet = nullptr;
  int collnet_error = 0;
  const auto rests_or_is_due = [&] {
    collnet = operation.due_collnet();
    if (!operation.rests()) return collnet != nullptr;
    if (operation.state() == Operation::State::finished) {
      team.count(call.args().collective, GPUCOLL_BLOCKING, call.bytes(), operation.route());
    }
    operation.leave();
    return true;
  };
  for (wait_until(rests_or_is_due); collnet != nullptr; wait_until(rests_or_is_due)) {
    collnet_error = std::max(collnet_error, collnet->serve(process_.services, team, call.args()));
  }
  if (operation.state() != Operation::State::stock || operation.failed())
    return std::max(operation.error(), collnet_error);

  const int error = run_staged(team, sequence, call, &operation);
  return error != 0 ? error : operation.error();
}

/// `operation` is null if the ranks have not tried to agree on the call.
int Engine::run_staged(Team& team, const Sequence& sequence, const Call& call,
                       Operation* operation) {
  const bool all_staged = operation != nullptr && operation->all_staged();
  std::optional<Staging> staging;
  try {
    if (call.needs_staging()) staging.emplace(process_, call, Stream::ordered, all_staged).load();
    if (all_staged) wait_until([&] { return operation->may_enter_stock(); });
  } catch (const std::exception& error) {
    if (operation == nullptr) throw;
    const std::lock_guard lock(process_.mutex);
    operation->fail_before_stock(error);
    return operation->error();
  }
  const std::shared_ptr watch =
      call.context() != 0 ? watch_stock_call(process_, team, sequence, call.signature()) : nullptr;
  const int error = run_stock(team, call, staging ? &*staging : nullptr);
  if (staging && error == 0) staging->store();
  return error;
}

int Engine::run_stock(Team& team, const Call& call, const Staging* staging) {
  const gpucoll_args& args = staging != nullptr ? staging->args() : call.args();
  const bool collective = args.collective != coll_reduce_local;
  if (collective && team.backlog > 0) wait_until([&] { return team.backlog == 0; });
  team.count_stock(args, staging != nullptr || process_.settings.stats ? call.bytes() : 0,
                   staging != nullptr);

  if (team.size() > 1) team.inside_stock = true;
  const int error = process_.services.comm.stock(team.handle(), &args, nullptr);
  if (team.size() > 1) team.inside_stock = false;
  return error;
}

int Engine::begin(const std::shared_ptr<Team>& team, const Call& call, void** handle) {
  const gpucoll_services& services = process_.services;
  const gpucoll_args& args = call.args();
  std::unique_lock lock(process_.mutex, std::defer_lock);
  const bool takes_part = process_.takes_part(call);
  if (!takes_part && !call.needs_staging() && team->backlog == 0) {
    lock.lock();
    team->sequence(args).skip();
    lock.unlock();
    team->count_stock(args, process_.settings.stats ? call.bytes() : 0, false);
    return services.comm.stock(team->handle(), &args, handle);
  }

  auto owned = std::make_unique<Request>(process_, team, call);
  {
    const std::lock_guard entering(process_.mutex);
    // Even an idle rank's peers need its vote.
    if (takes_part) ensure_progress_thread();
    owned->operation().enter(call, operations_.empty());
  }
  Request& request = *owned.release();
  request.handle = *handle =
      services.request.create(team->handle(), reinterpret_cast<gpucoll_request*>(&request),
                              args.form == GPUCOLL_PERSISTENT);
  lock.lock();
  operations_.push_back(&request.operation());
  set_going(request, lock);
  return 0;
}

void Engine::start(Request& request) {
  std::unique_lock lock(process_.mutex);
  Operation& operation = request.operation();
  const bool rested = operation.rests();
  request.start(operations_.empty());
  if (rested && !operation.rests()) operations_.push_back(&operation);
  set_going(request, lock);
}

void Engine::set_going(Request& request, std::unique_lock<std::mutex>& lock) {
  if (!std::exchange(request.pending, true)) ++pending_requests_;

  Operation& operation = request.operation();
  const auto deadline = Clock::now() + linger_for(request.bytes(), operation.eager());
  do {
    advance_all();
  } while (operation.state() == Operation::State::agreeing && Clock::now() < deadline);
  operation.detach();
  if (operation.rests()) {
    operation.sequence().waiting.erase(operation.number());
    enlist(request);
  } else if (progress_thread_) {
    progress_thread_->alert();
  }
  const bool goes_to_stock = operation.state() == Operation::State::stock;
  lock.unlock();
  if (!goes_to_stock || polling_.exchange(true, std::memory_order_acquire)) return;
  request.poll();
  polling_.store(false, std::memory_order_release);
}

void Engine::destroy(Request* request) {
  // Only a persistent request that was never started can still be waiting for its peers' `_init`.
  wait_until([&] { return !request->pending; });
  delete request;
}

int Engine::progress() {
  reclaim_if_due();
  if (pending_requests_.load(std::memory_order_relaxed) == 0) return 0;
  // Starting a stock component may run progress again.
  if (polling_.exchange(true, std::memory_order_acquire)) return 0;
  std::unique_lock lock(process_.mutex);
  advance_all();
  attend_network();
  attended_ = true;
  polled_ = requests_;
  lock.unlock();

  for (Request* request : polled_) request->poll();

  std::vector<std::pair<void*, int>> completed;
  lock.lock();
  std::erase_if(requests_, [&](Request* request) {
    std::optional<int> result;
    if (request->settle(result)) {
      request->pending = false;
      --pending_requests_;
    } else if (request->operation().rests()) {
      return false;
    }
    if (result) completed.emplace_back(request->handle, *result);
    request->listed = false;
    return true;
  });
  lock.unlock();
  polling_.store(false, std::memory_order_release);

  for (const auto& [handle, error] : completed) process_.services.request.complete(handle, error);
  return static_cast<int>(completed.size());
}

ProgressThread& Engine::ensure_progress_thread() {
  if (progress_thread_) return *progress_thread_;
  return progress_thread_.emplace(ProgressThread::Duties{
      [this] { return help(); }, [this] { collect_garbage(); }, [this] { return arm(); }});
}

/// The helper may be older than the process's first use of a NIC.
void Engine::place_progress_thread() {
  if (!placed_ && process_.network && process_.network->has_data_workers()) {
    run_near(process_.network_numa());
    placed_ = true;
  }
}

ProgressThread::Finding Engine::help() {
  const std::unique_lock lock(process_.mutex, std::try_to_lock);
  if (!lock) return ProgressThread::Finding::attended;
  place_progress_thread();
  const ProgressThread::Finding network =
      process_.network ? mind_network() : ProgressThread::Finding::idle;
  if (callbacks_.empty() && (operations_.empty() || pending_requests_ == 0)) return network;
  const bool attended = std::exchange(attended_, false);
  const uint64_t activity = process_.network ? process_.network->activity() : 0;
  const bool progressed = advance_all();
  if (attended) return ProgressThread::Finding::attended;
  if (process_.network && process_.network->activity() != activity)
    return ProgressThread::Finding::busy;
  const bool soon = progressed || std::ranges::any_of(operations_, &Operation::needs_proxy);
  return soon ? ProgressThread::Finding::progressed
              : std::max(network, ProgressThread::Finding::stuck);
}

/// While calls keep coming the helper must not sleep on the network, or each vote would wake it.
ProgressThread::Finding Engine::mind_network() {
  Network& network = *process_.network;
  attend_network();
  if (std::exchange(seen_activity_, network.activity()) != network.activity())
    return ProgressThread::Finding::attended;
  const bool unanswered = process_.vote_inbox && process_.vote_inbox->may_owe_refusal();
  return unanswered ? ProgressThread::Finding::stuck : ProgressThread::Finding::idle;
}

std::optional<int> Engine::arm() {
  if (!process_.network) return -1;
  const std::lock_guard lock(process_.mutex);
  return process_.network->arm();
}

void Engine::collect_garbage() {
  const std::lock_guard lock(process_.mutex);
  try {
    place_progress_thread();
    reclaim_due_.store(process_.collect_garbage(), std::memory_order_relaxed);
  } catch (const std::exception&) {
    // The driver is shutting down or a context is broken. The next call, if any, reports it.
  }
}

void Engine::reclaim_if_due() {
  if (!reclaim_due_.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(process_.mutex);
  // A pending call would soon keep the GPU busy, and must not be held up.
  if (!operations_.empty() || !reclaim_due_.exchange(false, std::memory_order_relaxed)) return;
  try {
    process_.reclaim();
  } catch (const std::exception&) {
    // As in `collect_garbage`.
  }
}

}  // namespace gpucoll
