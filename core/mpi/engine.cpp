#include "core/mpi/engine.hpp"

#include "core/agree/errors.hpp"
#include "util/trace.hpp"

namespace gpucoll {
namespace {

/// If a call of this size is not zero-copy, freed buffers may be taking up the room for mappings.
/// Beside such a call, the search for them costs next to nothing.
constexpr uint64_t kMinBytesToSeekRoom = 64 * kMiB;

/// Returns how long a request's start stays to see its kernel launched. That is a few percent of
/// the kernel's time, or as long as an eager call needs to hear from punctual peers. Afterwards the
/// progress thread takes over, which costs tens of microseconds.
std::chrono::nanoseconds linger_for(uint64_t bytes, bool eager) {
  constexpr uint64_t kBytesPerNanosecond = 2048;
  constexpr uint64_t kEagerNs = 8'000;
  constexpr uint64_t kLongestNs = 25'000;
  return std::chrono::nanoseconds(
      std::clamp(bytes / kBytesPerNanosecond, eager ? kEagerNs : 0, kLongestNs));
}

std::string title_of(const Team& team, const gpucoll_args& args, uint64_t bytes) {
  return fmt::format("{} {} B{}", name_of(args.collective, args.form), bytes, team.label());
}

}  // namespace

Engine::Engine(const gpucoll_services& services, const gpucoll_settings& settings,
               const gpucoll_job& job)
    : process_(services, settings, job) {
  // Even a rank that never sees a device buffer must answer the votes of other nodes.
  if (process_.network() != nullptr) progress_.start_thread();
}

gpucoll_team* Engine::create_team(const gpucoll_comm& comm) {
  const std::lock_guard lock(process_.mutex);
  return new gpucoll_team{std::make_shared<Team>(process_, comm)};
}

int Engine::call(gpucoll_team& comm, const gpucoll_args& args, void** handle) {
  Team& team = *comm.team;
  if (args.form == GPUCOLL_BLOCKING && (comm.inside_stock || Collnet::serving()))
    return process_.services.comm.stock(team.handle(), &args, nullptr);
  Sequence& sequence = sequence_of(team, args);
  // Any thread may call MPI_Reduce_local at any time, and it comes here on MPI_COMM_SELF.
  const bool has_peers = team.size() > 1 && args.collective != coll_reduce_local;
  const uint64_t number = has_peers ? sequence.issued : 0;
  try {
    const int error = dispatch(comm, sequence, args, handle);
    progress_.reclaim_if_due();
    return error;
  } catch (const std::exception& error) {
    const std::lock_guard lock(process_.mutex);
    if (has_peers && sequence.issued == number) skip_failed(team, sequence, error);
    throw;
  }
}

Sequence& Engine::sequence_of(Team& team, const gpucoll_args& args) const {
  if (args.form != GPUCOLL_BLOCKING) return team.sequence(kRequestSequence);
  if (team.size() == 1 || !may_be_hidden(args.collective)) return team.sequence(kBlockingSequence);
  const auto has_bytes = [&](const gpucoll_side& side) {
    gpucoll_layout layout{};
    if (side.count > 0) process_.services.type.layout(side.type, &layout);
    return layout.size > 0;
  };
  return team.sequence(has_bytes(args.send) && has_bytes(args.recv) ? kTwoSidedSequence
                                                                    : kOneSidedSequence);
}

int Engine::dispatch(gpucoll_team& comm, Sequence& sequence, const gpucoll_args& args,
                     void** handle) {
  Team& team = *comm.team;
  team.publish_last_call(args.collective, args.form);
  RecentCalls::Entry* recent =
      args.form == GPUCOLL_BLOCKING && team.size() > 1 ? comm.recent_calls.find(args) : nullptr;
  if (recent != nullptr && recent->operation) {
    if (const std::optional error = repeat(comm, *recent, args)) return *error;
  }
  const Call call = process_.describe(team.shape_for(args.collective), args);
  std::optional<Trace> trace;
  if (call.context() != 0) trace.emplace([&] { return title_of(team, args, call.bytes()); });
  if (args.form == GPUCOLL_BLOCKING)
    return call.is_empty() ? 0 : run_blocking(comm, sequence, call, recent);
  if (!call.is_empty()) return begin_request(comm.team, call, handle);
  *handle =
      process_.services.request.create(team.handle(), nullptr, args.form == GPUCOLL_PERSISTENT);
  return 0;
}

/// Returns nothing if the call must take the usual path after all.
std::optional<int> Engine::repeat(gpucoll_team& comm, RecentCalls::Entry& entry,
                                  const gpucoll_args& args) {
  std::unique_ptr<Operation> operation = std::move(entry.operation);
  if (!operation->is_unchanged()) {
    entry.precedent = {};  // New memory is mapped only after a few calls.
    return std::nullopt;
  }
  const Trace trace([&] { return title_of(*comm.team, args, entry.bytes); });
  {
    const std::lock_guard lock(process_.mutex);
    operations_.reserve(operations_.size() + 1);
    if (!operation->repeat()) {
      operation = nullptr;
      return std::nullopt;
    }
    operations_.push_back(operation.get());
    advance_all();
    operation->tracker().record();
  }
  const std::optional error = await(comm, *operation, args, entry.bytes);
  if (error) entry.precedent = operation->as_precedent();
  if (operation->is_kept()) entry.operation = std::move(operation);
  return error;
}

int Engine::run_blocking(gpucoll_team& comm, Sequence& sequence, const Call& call,
                         RecentCalls::Entry* recent) {
  Team& team = *comm.team;
  if (!team.votes_on(call) || !comm.graph_check.all_ranks_see(team, sequence, call.shape())) {
    if (call.needs_staging()) team.check_open();
    CallTracker tracker(team, call);
    tracker.note_staging(SlowPath::graph_topology);
    if (team.size() > 1) tracker.begin(sequence.issued);
    if (team.size() > 1) sequence.skip();
    return call.needs_staging() ? run_staged(comm, sequence, call, nullptr)
                                : run_stock(comm, call, nullptr);
  }

  auto operation = std::make_unique<Operation>(team, sequence, call);
  {
    const std::lock_guard lock(process_.mutex);
    if (call.context() != 0 || !call.idle()) progress_.start_thread();
    operation->enter(call, operations_.empty(),
                     recent != nullptr ? recent->precedent_of(call) : Precedent{});
    operations_.push_back(operation.get());
  }
  const int error = await(comm, *operation, call.args(), call.bytes()).value();
  if (team.size() > 1)
    comm.recent_calls.note(recent, call, process_.op_registry, std::move(operation));
  return error;
}

/// Takes a blocking call to its end. Returns nothing if it is a repeat that the peers have
/// declined.
std::optional<int> Engine::await(gpucoll_team& comm, Operation& operation, const gpucoll_args& args,
                                 uint64_t bytes) {
  Team& team = *comm.team;
  Operation::State state{};
  // A collnet's chunks go through a stock component, which only this thread may call.
  int collnet_error = 0;
  for (Collnet* collnet = nullptr;;) {
    progress_.wait_until([&] {
      collnet = operation.due_collnet();
      if (!operation.is_at_rest()) return collnet != nullptr;
      state = operation.state();
      operation.keep_or_release();
      return true;
    });
    if (collnet == nullptr) break;
    collnet_error = std::max(collnet_error, collnet->serve(team, args));
  }
  if (state == Operation::State::inactive) return std::nullopt;
  if (state == Operation::State::finished) {
    team.count_kernels({args.collective}, bytes, operation.route());
    if (bytes >= kMinBytesToSeekRoom && !operation.route().maps_peers())
      progress_.collect_mappings();
  }
  if (state != Operation::State::stock || operation.has_failed())
    return std::max(operation.error(), collnet_error);
  const int error =
      run_staged(comm, operation.sequence(),
                 process_.describe(team.shape_for(args.collective), args), &operation);
  operation.tracker().end();
  return error != 0 ? error : operation.error();
}

/// `operation` is null if this rank has not voted on the call.
int Engine::run_staged(gpucoll_team& comm, const Sequence& sequence, const Call& call,
                       Operation* operation) {
  const bool all_staged = operation != nullptr && operation->all_staged();
  std::optional<Staging> staging;
  try {
    // An invited rank has nothing to copy, but must use the same operation as its peers.
    if (call.needs_staging() || (all_staged && call.args().op != nullptr))
      staging.emplace(process_, call, Stream::ordered, all_staged).load();
    if (all_staged) progress_.wait_until([&] { return operation->may_enter_stock(); });
  } catch (const std::exception& error) {
    if (operation == nullptr) throw;
    const std::lock_guard lock(process_.mutex);
    operation->fail_before_stock(error);
    return operation->error();
  }
  const std::shared_ptr watch =
      call.context() != 0 ? watch_stock_call(*comm.team, sequence, call.signature()) : nullptr;
  const int error = run_stock(comm, call, staging ? &*staging : nullptr);
  if (staging && error == 0) staging->store();
  return error;
}

int Engine::run_stock(gpucoll_team& comm, const Call& call, const Staging* staging) {
  Team& team = *comm.team;
  const gpucoll_args& args = staging != nullptr ? staging->args() : call.args();
  // Earlier requests must reach the stock component first, as they do on the other ranks.
  const std::atomic<int>& backlog = team.sequence(kRequestSequence).backlog;
  if (args.collective != coll_reduce_local && backlog > 0)
    progress_.wait_until([&] { return backlog == 0; });
  const bool staged = staging != nullptr && call.needs_staging();
  team.count_stock(args, staged || process_.settings.stats ? call.bytes() : 0, staged);
  if (team.size() > 1) comm.inside_stock = true;
  const int error = process_.services.comm.stock(team.handle(), &args, nullptr);
  if (team.size() > 1) comm.inside_stock = false;
  return error;
}

int Engine::begin_request(const std::shared_ptr<Team>& team, const Call& call, void** handle) {
  const gpucoll_services& services = process_.services;
  const gpucoll_args& args = call.args();
  Sequence& sequence = team->sequence(kRequestSequence);
  std::unique_lock lock(process_.mutex, std::defer_lock);
  const bool votes = team->votes_on(call);
  if (!votes && !call.needs_staging() && sequence.backlog == 0) {
    lock.lock();
    sequence.skip();
    lock.unlock();
    team->count_stock(args, process_.settings.stats ? call.bytes() : 0, false);
    return services.comm.stock(team->handle(), &args, handle);
  }
  auto owned = std::make_unique<Request>(team, call);
  {
    const std::lock_guard entering(process_.mutex);
    if (votes) progress_.start_thread();  // Peers need the vote even of a rank without data.
    owned->operation().enter(call, operations_.empty());
  }
  Request& request = *owned.release();
  request.handle = *handle =
      services.request.create(team->handle(), reinterpret_cast<gpucoll_request*>(&request),
                              args.form == GPUCOLL_PERSISTENT);
  lock.lock();
  operations_.push_back(&request.operation());
  activate(request, lock);
  return 0;
}

void Engine::start(Request& request) {
  std::unique_lock lock(process_.mutex);
  Operation& operation = request.operation();
  const bool was_at_rest = operation.is_at_rest();
  request.start(operations_.empty());
  if (was_at_rest && !operation.is_at_rest()) operations_.push_back(&operation);
  activate(request, lock);
}

/// Takes a request as far as it can go before its start returns to the application.
void Engine::activate(Request& request, std::unique_lock<std::mutex>& lock) {
  using Clock = std::chrono::steady_clock;
  if (!std::exchange(request.pending, true)) ++pending_requests_;
  Operation& operation = request.operation();
  const auto deadline = Clock::now() + linger_for(request.bytes(), operation.is_eager());
  do {
    advance_all();
  } while (operation.state() == Operation::State::agreeing && Clock::now() < deadline);
  operation.detach();
  if (operation.is_at_rest()) {
    operation.sequence().waiting.erase(operation.number());
    enlist(request);
  } else {
    progress_.alert();
  }
  const bool goes_to_stock = operation.state() == Operation::State::stock;
  lock.unlock();
  if (!goes_to_stock || polling_.exchange(true, std::memory_order_acquire)) return;
  request.poll();
  polling_.store(false, std::memory_order_release);
}

void Engine::destroy(Request* request) {
  // A persistent request that was never started may still be waiting for its peers' `_init`.
  progress_.wait_until([&] { return !request->pending; });
  delete request;
}

/// Calls that are behind another wait in their sequence, so they add nothing to this method's time.
bool Engine::advance_all() {
  bool progressed = false;
  size_t kept = 0;
  for (size_t next = 0; next < operations_.size(); ++next) {  // NOLINT(*-loop-convert): it grows
    Operation* operation = operations_[next];
    Sequence& sequence = operation->sequence();
    progressed |= operation->advance();
    if (operation->is_behind()) {
      sequence.waiting[operation->number()] = operation;
    } else if (!operation->is_at_rest()) {
      operations_[kept++] = operation;
    } else if (operation->request() != nullptr) {
      enlist(*operation->request());
    }
    if (auto due = sequence.waiting.extract(sequence.decided)) operations_.push_back(due.mapped());
  }
  operations_.resize(kept);
  return progressed;
}

void Engine::enlist(Request& request) {
  if (!std::exchange(request.listed, true)) requests_.push_back(&request);
}

int Engine::poll() {
  progress_.reclaim_if_due();
  if (pending_requests_.load(std::memory_order_relaxed) == 0) return 0;
  // Starting a stock component may run Open MPI's progress, and so call this method again.
  if (polling_.exchange(true, std::memory_order_acquire)) return 0;
  std::unique_lock lock(process_.mutex);
  progress_.poll(true);
  polled_ = requests_;
  lock.unlock();

  process_.pml_mailbox.pump();
  for (Request* request : polled_) request->poll();

  std::vector<std::pair<void*, int>> completed;
  lock.lock();
  std::erase_if(requests_, [&](Request* request) {
    std::optional<int> result;
    if (request->settle(result)) {
      request->pending = false;
      --pending_requests_;
    } else if (request->operation().is_at_rest()) {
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

}  // namespace gpucoll
