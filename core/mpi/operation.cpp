#include "core/mpi/operation.hpp"

#include "core/agree/errors.hpp"

namespace gpucoll {
namespace {

/// How far agreement may run ahead of the kernels. Each such call holds a post.
constexpr int kMaxInFlight = 4;
/// How far it may run ahead of the starts on a stock component. Each such call is polled.
constexpr uint64_t kMaxAwaitingStock = 16;
/// The most that a nonblocking call moves while the application's next kernel waits for it.
constexpr uint64_t kShortBytes = 4 * kMiB;

}  // namespace

Operation::Operation(Process& process, Team& team, const Call& call)
    : process_(process),
      team_(team),
      sequence_(team.sequence(call.args())),
      form_(call.args().form),
      config_(team.config.read()),
      takes_part_(process.takes_part(call) && !team.closed),
      started_(form_ != GPUCOLL_PERSISTENT),
      copy_stream_(form_ == GPUCOLL_BLOCKING || call.spans_contexts() ? Stream::ordered
                                                                      : Stream::free) {
  if (!call.idle()) team.check_open();
  reduces_floats_ = call.context() != 0 && call.reduction().reducer.element >= GPUCOLL_F16;
  if (!takes_part_ || !call.has_kernel() || call.spans_contexts() || call.mixes_memories()) return;
  if (!config_.complaint.empty()) {
    if (!call.idle()) error_ = process.report(Error(Error::Kind::usage, config_.complaint));
    takes_part_ = false;
    return;
  }
  const bool padded = call.args().op != nullptr;
  buffers_.emplace(Buffer(call.inputs(), padded), Buffer(call.outputs(), padded));
}

void Operation::enter(const Call& call, bool alone) {
  if (call.context() != 0) device_context_ = process_.try_device_context(call.home());
  if (device_context_) {
    device_context_->device().follow_caller();
  } else {
    copy_stream_ = Stream::ordered;  // nothing can mark the default stream
  }
  // Ranks on one GPU fill it, so there the application's next kernel has to wait in any case.
  short_ = form_ != GPUCOLL_BLOCKING && (team_.shared_one_gpu() || call.bytes() <= kShortBytes);

  if (takes_part_ && team_.connect()) {
    if (can_use_kernels(call)) {
      flight_.emplace(process_, team_, call, config_, call.idle() ? nullptr : device_context_,
                      std::move(buffers_->first), std::move(buffers_->second));
    } else {
      flight_.emplace(process_, team_, call, config_, nullptr, Buffer({}, false), Buffer({}, false))
          .staged = true;
    }
  } else if (buffers_ && !team_.conflict().empty()) {
    error_ = process_.report(Error(Error::Kind::usage, team_.conflict()));
  }
  if (form_ == GPUCOLL_BLOCKING && flight_) {
    flight_->ordered = true;
    // On the CPU backend, even the calls that Open MPI makes during progress run on kernels.
    flight_->exclusive = alone && !process_.services.thread_multiple() &&
                         process_.settings.backend != GPUCOLL_BACKEND_CPU;
  }
  if (form_ == GPUCOLL_NONBLOCKING) follow_default_stream(alone && flight_ && !flight_->staged);
  number_ = sequence_.issued++;
  if (form_ != GPUCOLL_BLOCKING) ++team_.backlog;
}

bool Operation::can_use_kernels(const Call& call) {
  if (!buffers_ || team_.fallback >= Status::no_kernels) return false;
  const size_t blocks = std::max(buffers_->first.blocks(), buffers_->second.blocks());
  return (team_.spans_nodes() || blocks <= CallDescriptor::kMaxBlocks) &&
         (call.idle() || (device_context_ && process_.try_to_load_kernels(*device_context_)));
}

void Operation::leave() {
  flight_.reset();
  barrier_.reset();
}

bool Operation::may_enter_stock() {
  if (!all_staged_ || team_.size() == 1) return true;
  if (!barrier_) barrier_.emplace(process_, team_, call_id().tag(), barriers_++, signature_);
  if (!barrier_->advance()) return false;
  barrier_.reset();
  return true;
}

void Operation::follow_default_stream(bool may_hasten) {
  eager_ = may_hasten && short_;
  if (eager_) {
    flight_->ordered = true;
  } else if (device_context_) {
    default_stream_ = device_context_->device().mark_default_stream();
  }
}

void Operation::stop_hastening(State state) {
  if (!std::exchange(eager_, false)) return;
  if (flight_) flight_->ordered = false;
  if (state < State::dormant && !(state == State::running && flight_->launched()))
    follow_default_stream(false);
}

void Operation::detach() {
  try {
    stop_hastening(state());
  } catch (const std::exception& error) {
    state_ = fail(state(), error);
  }
}

bool Operation::default_stream_drained() {
  if (default_stream_ && !default_stream_->passed()) return false;
  default_stream_.reset();
  return true;
}

void Operation::start(bool alone) {
  const bool prepared = state() == State::dormant || state() == State::finished;
  started_ = true;
  if (failed_) return;
  try {
    if (device_context_) device_context_->device().follow_caller();
    follow_default_stream(alone && prepared);
    if (prepared) state_ = State::rearming;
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
  if (state < State::running && (state != State::agreeing || flight_->may_abandon()) && flight_)
    team_.check_open();
  if (state >= State::dormant || !default_stream_drained()) return state;
  switch (state) {
    case State::queued:
      return sequence_.decided == number_ && has_room_to_agree() ? announce() : state;
    case State::rearming: flight_->repost(); return State::agreeing;
    case State::draining: return State::stock;
    case State::agreeing: return decide(flight_->agree());
    case State::running:
      if (!flight_->run()) return state;
      --sequence_.in_flight;
      return State::finished;
    default: return state;
  }
}

bool Operation::has_room_to_agree() const {
  return sequence_.in_flight < kMaxInFlight &&
         (form_ == GPUCOLL_BLOCKING ||
          sequence_.stock_issued - sequence_.stock_started < kMaxAwaitingStock);
}

Operation::State Operation::announce() {
  try {
    if (flight_)
      flight_->descriptor(
          call_id(), form_ == GPUCOLL_BLOCKING || (form_ == GPUCOLL_PERSISTENT ? short_ : eager_));
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::usage) throw;
    error_ = process_.report(error);
    flight_.reset();
  }
  sequence_.announce(number_);
  return flight_ ? State::agreeing : decide(Flight::Decision::stock);
}

Operation::State Operation::decide(Flight::Decision decision) {
  if (decision == Flight::Decision::pending) return State::agreeing;
  const bool to_stock = decision != Flight::Decision::kernels;
  if (to_stock) {
    check_errors(team_, call_id().tag());  // a rank without a post may have failed
    stop_hastening(State::draining);
  }
  const bool first = !std::exchange(decided_, true);
  if (first) sequence_.decide();
  if (to_stock) {
    all_staged_ = decision == Flight::Decision::staged;
    if (all_staged_) signature_ = flight_->signature();
    if (config_.settings.reproducible != 0 && reduces_floats_) {
      process_.say_once("reproducible", fmt::format("rank {} stages a reduction through another "
                                                    "component, whose result is not reproducible",
                                                    process_.job.rank));
    }
    flight_.reset();
    stock_number_ = sequence_.stock_issued++;
    return State::draining;
  }
  if (first && form_ != GPUCOLL_BLOCKING) --team_.backlog;
  if (first && form_ == GPUCOLL_PERSISTENT) return started_ ? State::rearming : State::dormant;
  ++sequence_.in_flight;
  return State::running;
}

void Operation::note_failure(const std::exception& error) {
  publish_error(process_, team_, call_id().tag(), kind_of(error), error.what());
  failed_ = true;
  error_ = process_.report(error);
  if (error_ == process_.services.peer_error)
    process_.services.comm.failure(team_.handle(), &error_);
  leave();
}

Operation::State Operation::fail(State state, const std::exception& error) {
  note_failure(error);
  if (state == State::running) --sequence_.in_flight;
  if (!std::exchange(decided_, true)) {
    sequence_.abandon(number_);
    if (form_ != GPUCOLL_BLOCKING) --team_.backlog;
  }
  // The later calls that go to stock wait for this one's turn there.
  return state == State::draining || state == State::stock ? State::stock : State::failed;
}

}  // namespace gpucoll
