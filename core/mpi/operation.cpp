#include "core/mpi/operation.hpp"

#include "core/agree/errors.hpp"
#include "util/trace.hpp"

namespace gpucoll {
namespace {

/// Agreement may run this many calls ahead of the kernels. Each such call holds a descriptor.
constexpr int kMaxInFlight = 4;
/// Agreement may run this many calls ahead of the starts on a stock component. Each is polled.
constexpr uint64_t kMaxAwaitingStock = 16;
/// The application's next kernel waits for an eager call, so such a call moves no more than this.
constexpr uint64_t kMaxEagerBytes = 4 * kMiB;

/// With this timeout, a peer that is a little late costs no second launch. Yet the kernel does not
/// noticeably delay cudaFree, or the first launch of another kernel.
constexpr uint32_t kSpinTimeoutNs = 2'000'000;
constexpr uint32_t kEagerSpinTimeoutNs = 30'000;

}  // namespace

Operation::Operation(Team& team, Sequence& sequence, const Call& call, Request* request)
    : team_(team),
      sequence_(sequence),
      request_(request),
      form_(call.args().form),
      config_(team.read_config()),
      votes_(team.votes_on(call) && !team.is_closed()),
      started_(form_ != GPUCOLL_PERSISTENT),
      copy_stream_(form_ == GPUCOLL_BLOCKING || call.spans_contexts() ? Stream::ordered
                                                                      : Stream::unordered),
      tracker_(team, call) {
  if (!call.idle()) team.check_open();
  if (!votes_) return;
  signature_ = call.signature();
  signature_.settings = config_.fingerprint;
  reduction_ = call.reduction();
  if (!call.has_kernel() || call.spans_contexts() || call.mixes_memories()) return;
  if (config_.error_message.empty()) {
    buffers_.emplace(team, call, config_);
  } else {
    if (!call.idle())
      error_ = team.process().report(Error(Error::Kind::usage, config_.error_message));
    votes_ = false;
  }
}

void Operation::enter(const Call& call, bool alone, Precedent precedent) {
  precedent_ = precedent;
  home_ = call.home();
  Process& process = team_.process();
  if (started_) tracker_.begin(sequence_.issued, signature_);
  std::shared_ptr context = call.context() != 0 ? process.try_device_context(call.home()) : nullptr;
  default_stream_.attach(context);
  const bool invited = votes_ && call.context() == 0 && !call.idle();
  if (invited) context = process.context_for_host_buffers();
  if (!context) copy_stream_ = Stream::ordered;  // No event can be recorded without a context.

  if (votes_ && !team_.connect()) {
    if (buffers_ && !team_.conflict().empty())
      error_ = process.report(Error(Error::Kind::usage, team_.conflict()));
    votes_ = false;
  }
  // A rank that cannot use kernels still votes. A mismatch, a timeout or a failure then reaches all
  // ranks before any of them has entered a stock component.
  const bool uses_kernels = votes_ && buffers_ && team_.known().fallback < Status::no_kernels &&
                            buffers_->fit_descriptor() &&
                            (call.idle() || (context && process.try_to_load_kernels(*context)));
  if (!uses_kernels) buffers_.reset();
  if (uses_kernels && !call.idle()) device_context_ = std::move(context);
  memories_ = device_context_ ? buffers_->memories(!invited, signature_.root)
                              : Memories{call.context() != 0, invited, invited};

  if (form_ == GPUCOLL_BLOCKING) {
    if (!invited) default_stream_.begin_blocking();
  } else {
    is_short_ = team_.last_sharing().fills_gpu(team_.size()) || call.bytes() <= kMaxEagerBytes;
    // A copy from pageable memory would keep the host waiting for the default stream.
    is_short_ = is_short_ && !(buffers_ && buffers_->need_copy_engine());
    if (started_) default_stream_.begin_request(alone && uses_kernels && is_short_);
    ++sequence_.backlog;
  }
  call_id_ = team_.call_id(sequence_.index, sequence_.issued++);
  run_tag_ = call_tag_ = call_id_.tag();
}

void Operation::start(bool alone) {
  const bool prepared = state() == State::inactive || state() == State::finished;
  started_ = true;
  if (failed_) return;
  tracker_.begin(number(), signature_);
  try {
    default_stream_.begin_request(alone && prepared && is_short_);
    if (prepared) state_ = State::restarting;
  } catch (const std::exception& error) {
    state_ = fail(state(), error);
  }
}

void Operation::detach() {
  try {
    default_stream_.end_eager(state() < State::running && !kernel_);
  } catch (const std::exception& error) {
    state_ = fail(state(), error);
  }
}

bool Operation::advance() {
  const State first = state_.load(std::memory_order_relaxed);
  State state = first;
  try {
    for (State next = step(state); next != state; next = step(state)) state = next;
  } catch (const std::exception& error) {
    state = fail(state, error);
  }
  if (state != first) state_.store(state, std::memory_order_release);
  return state != first;
}

Operation::State Operation::step(State state) {
  if (state >= State::inactive) return state;
  check_health(state);
  if (!default_stream_.has_drained()) return state;
  switch (state) {
    case State::queued: return announce();
    case State::restarting: return restart();
    case State::offering: return offer();
    case State::agreeing: return agree();
    case State::agreed: return begin_run();
    case State::running: return poll_run();
    case State::awaiting_peers: return await_peers();
    case State::unpacking: return copies_are_done() ? finish() : state;
    default: return State::stock;
  }
}

void Operation::check_health(State state) {
  // An abort ends the call at once only while no peer can have launched its kernel.
  if (votes_ && state <= State::agreeing && !may_have_begun(state)) team_.check_open();
  if (state < State::agreeing || state > State::unpacking) return;
  if (device_context_ && device_context_->is_poisoned())
    throw Error(Error::Kind::remote, "another call has failed, and has left the links unusable");
  if (state > State::agreeing && watchdog_->due()) watchdog_->inspect({});
}

Operation::State Operation::announce() {
  const bool has_room = sequence_.in_flight < kMaxInFlight &&
                        (form_ == GPUCOLL_BLOCKING ||
                         sequence_.stock_issued - sequence_.stock_started < kMaxAwaitingStock);
  if (sequence_.decided != number() || !has_room) return State::queued;
  try {
    if (votes_) publish_descriptor();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::usage) throw;
    error_ = team_.process().report(error);
    votes_ = false;
  }
  sequence_.announce(number());
  return votes_ ? State::agreeing : go_to_stock(false);
}

Operation::State Operation::restart() {
  ++call_id_.start;
  run_tag_ = call_id_.tag();
  if (team_.spans_nodes()) team_.process().vote_inbox()->starts[call_tag_] = call_id_.start;
  waiting_since_.reset();
  // This rank's kernel finds the buffers by address, but a peer's mapping leads to an allocation.
  const bool moved = route().maps_peers() && device_context_ && buffers_->relocate();
  watchdog_.emplace(team_, call_tag_, &signature_).watch_links(node_map_.get());
  CallDescriptor& own = agreement_.emplace(team_, run_tag_, call_id_, signature_).own();
  own.capabilities = agreed_;
  own.ordered = is_short_;
  own.moved = moved;
  agreement_->publish();
  return State::agreeing;
}

Operation::State Operation::agree() {
  // A GPU answers its processes' queries one at a time. So half of the ranks ask about the default
  // stream while the descriptors travel, and the other half ask while the votes do.
  if (!agreement_->has_gathered() && team_.index() % 2 == 0 && device_context_ &&
      device_context_->has_persistent_kernel())
    default_stream_.try_to_leave_stream();
  tracker_.note_poll(agreement_->awaits_ranks());
  const std::optional result = agreement_->advance(*this, *watchdog_);
  if (!result) {
    launch_gated();
    if (kernel_) kernel_->speculate(launch_options());
    make_way();
    return State::agreeing;
  }
  if (!decided_ && (memories_.host || (memories_.invites && result->status == Status::refused)))
    team_.update_invitations(signature_, *result);
  if (result->passes()) return go_to_kernels(*result);
  if (decided_) {
    throw Error(Error::Kind::device,
                "a persistent request has a new buffer, and rank {} lacks the memory to prepare it "
                "again",
                result->rank);
  }
  return go_to_stock(result->status != Status::refused);
}

Operation::State Operation::go_to_kernels(const Vote& result) {
  if (team_.process().settings.verbose > 0 && team_.rank() == 0 && !keeps_program_) {
    team_.process().log.print("{} on {} ranks: {}{}", signature_.describe(), team_.size(),
                              route().describe(), team_.label());
  }
  agreed_ = result.capabilities;
  repeatable_ = is_repeatable();
  tracker_.note_kernels(route(), *node_map_, agreed_, buffers_->has_copy());
  if (!std::exchange(decided_, true)) {
    sequence_.decide();
    if (form_ != GPUCOLL_BLOCKING) --sequence_.backlog;
    if (form_ == GPUCOLL_PERSISTENT) {
      agreement_.reset();
      return started_ ? State::restarting : State::inactive;
    }
  }
  if (has_kernel()) device_context_->queue().settle(run_tag_, result.time);
  ++sequence_.in_flight;
  return State::agreed;
}

Operation::State Operation::go_to_stock(bool all_staged) {
  check_errors(team_, call_tag_);  // A rank without a descriptor may be one that has failed.
  default_stream_.end_eager(true);
  repeatable_ = false;
  tracker_.note_staging(!votes_       ? SlowPath::always_staged
                        : !all_staged ? SlowPath::host_peer
                        : !buffers_   ? SlowPath::no_kernels
                                      : SlowPath::staged_by_peers);
  all_staged_ = all_staged;
  decided_ = true;
  sequence_.decide();
  stock_number_ = sequence_.stock_issued++;
  if (config_.settings.reproducible != 0 && reduction_.reducer.element >= GPUCOLL_F16 &&
      reduces_across_ranks(pattern_of(signature_.collective))) {
    team_.process().log.warn_once(
        "reproducible",
        "rank {} stages a reduction through another component, whose result is not reproducible",
        team_.process().job.rank);
  }
  release(State::draining);
  return State::draining;
}

/// Nothing can end a call inside a stock component, and a rank that entered one alone would match
/// its peers' next call. So ranks that all stage a call pass a barrier first.
bool Operation::may_enter_stock() {
  if (!all_staged_ || team_.size() == 1) return true;
  if (!agreement_) {
    run_tag_ = mix(run_tag_, 0);
    watchdog_.emplace(team_, call_tag_, &signature_);
    agreement_.emplace(team_, run_tag_, std::nullopt, signature_).publish();
  }
  if (Voter always_ready; !agreement_->advance(always_ready, *watchdog_)) return false;
  agreement_.reset();
  check_errors(team_, call_tag_);  // A rank may have given up after its vote.
  return true;
}

Operation::State Operation::begin_run() {
  if (has_kernel() && !device_context_->queue().is_next(run_tag_)) return State::agreed;
  check_peers_lend_buffers();
  if (has_kernel()) {
    if (!kernel_) launch(false);
  } else if (!prepared_->targets.empty()) {
    buffers_->input().pack_to(prepared_->targets, *device_context_, stream());
    copies_ = device_context_->device().mark(stream());
  } else if (device_context_ && route().delegated()) {
    device_context_->stop_persistent_kernel();  // The delegate may need the whole GPU.
  }
  if (!route().maps_peers()) {
    agreement_.reset();
    buffers_->count_use();
  }
  return State::running;
}

Operation::State Operation::poll_run() {
  const KernelRun::Outcome outcome = kernel_ ? kernel_->poll() : KernelRun::Outcome::finished;
  if (outcome == KernelRun::Outcome::needs_launch) {
    check_peers_lend_buffers();
    kernel_->launch_again(launch_options());
  }
  if (outcome != KernelRun::Outcome::finished || !copies_are_done()) return State::running;
  // This store pairs with the load in `await_peers`, and passes on what `Device::poll` acquired.
  if (agreement_) {
    agreement_->own().finished.store(true, std::memory_order_release);
  } else if (route().maps_peers()) {
    team_.own_group().finished.store(run_tag_, std::memory_order_release);
  }
  if (kernel_) {
    kernel_.reset();
    device_context_->queue().leave(run_tag_);
    device_context_->note_end_of_call();
  }
  return State::awaiting_peers;
}

Operation::State Operation::await_peers() {
  for (const int visitor : prepared_->visitors) {
    const bool has_left =
        agreement_ ? agreement_->descriptors()[visitor]->finished.load(std::memory_order_acquire)
                   : team_.group_of(visitor)->finished.load(std::memory_order_acquire) == run_tag_;
    if (!has_left) return State::awaiting_peers;
  }
  check_peers_lend_buffers();
  agreement_.reset();
  if (device_context_ && buffers_->output().unpack(*device_context_, stream()))
    copies_ = device_context_->device().mark(stream());
  return State::unpacking;
}

Operation::State Operation::finish() {
  --sequence_.in_flight;
  tracker_.end();
  // The application may keep very many finished requests for a long time.
  if (form_ == GPUCOLL_NONBLOCKING) release(State::finished);
  return State::finished;
}

void Operation::launch(bool gated) {
  // A request's kernel may be launched long after the range of its start, and by another thread.
  std::optional<Trace> trace;
  if (request_ != nullptr) trace.emplace([&] { return signature_.describe() + team_.label(); });
  if (!packs_before_vote()) buffers_->input().pack(*device_context_, stream());
  if (signature_.collective == coll_reduce_local)
    buffers_->output().pack(*device_context_, stream());
  const bool has_proxy = !prepared_->flows.empty() && !route().speculative;
  CallProxy* proxy =
      has_proxy ? &team_.proxy(device_context_, config_, prepared_->through_pml) : nullptr;
  kernel_.emplace(team_, *device_context_, *prepared_)
      .start(launch_options(), gated, proxy, call_id_, agreement_ ? agreement_->attempt() : 0);
}

KernelRun::Options Operation::launch_options() const {
  const bool delays_application = form_ != GPUCOLL_BLOCKING && stream() == Stream::ordered;
  return {stream(), node_map_->sharing().spin_timeout_ns(delays_application ? kEagerSpinTimeoutNs
                                                                            : kSpinTimeoutNs)};
}

Stream Operation::stream() const {
  return default_stream_.goes_behind() && !vote_opens_buffers() ? Stream::ordered
                                                                : Stream::unordered;
}

bool Operation::copies_are_done() {
  if (copies_ && copies_->passed()) copies_.reset();
  return !copies_;
}

/// A peer that gives up publishes its error before it returns, so this check sees the error before
/// that peer's application can reuse its buffers.
void Operation::check_peers_lend_buffers() const {
  if (route().maps_peers()) check_call(team_, call_tag_);
}

Collnet* Operation::due_collnet() {
  if (state() != State::running || !prepared_->collnet) return nullptr;
  return prepared_->collnet->due() ? &*prepared_->collnet : nullptr;
}

/// Returns whether a kernel may have started, on this rank or on a peer that has seen all votes.
bool Operation::may_have_begun(State state) const {
  if (state == State::offering) return offer_.has_value();
  if (state == State::agreeing)
    return kernel_ || (will_run() && agreement_->pending_vote() == Status::ready);
  return state >= State::agreed && state <= State::awaiting_peers;
}

void Operation::release(State state) {
  if (device_context_) {
    const bool begun = may_have_begun(state);
    if (begun) team_.process().poison(device_context_);
    if (kernel_) kernel_->abort();
    // Releasing memory does not wait for the kernels that pack and unpack, so this must.
    if (buffers_->has_copy() && (copies_ || begun)) device_context_->device().synchronize();
    device_context_->queue().leave(run_tag_);
  }
  if (form_ == GPUCOLL_PERSISTENT && team_.spans_nodes())
    team_.process().vote_inbox()->starts.erase(call_tag_);
  copies_.reset();
  kernel_.reset();
  if (prepared_) prepared_->release_memory();
  agreement_.reset();
  buffers_.reset();
  loans_.clear();
  device_context_.reset();
}

void Operation::note_failure(State state, const std::exception& error) {
  Process& process = team_.process();
  failed_ = true;
  error_ = fail_call(team_, call_tag_, error);
  tracker_.end(RecordedCall::State::failed);
  if (error_ == process.services.peer_error) process.services.comm.failure(team_.handle(), &error_);
  release(state);
}

Operation::State Operation::fail(State state, const std::exception& error) {
  note_failure(state, error);
  if (state >= State::agreed && state <= State::unpacking) --sequence_.in_flight;
  if (!std::exchange(decided_, true)) {
    sequence_.abandon(number());
    if (form_ != GPUCOLL_BLOCKING) --sequence_.backlog;
  }
  // Later calls on the stock component wait until this one has had its place there.
  return state == State::draining || state == State::stock ? State::stock : State::failed;
}

}  // namespace gpucoll
