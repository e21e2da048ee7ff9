#include "core/mpi/request.hpp"

namespace gpucoll {

Request::Request(std::shared_ptr<Team> team, const Call& call)
    : process_(team->process()),
      team_(std::move(team)),
      args_(process_.services, team_->object(), call),
      initialized_(persistent() ? std::optional(describe()) : std::nullopt),
      bytes_(call.bytes()),
      operation_(*team_, team_->sequence(kRequestSequence), call, this),
      started_(!persistent()) {}

Request::~Request() {
  if (stock_request_ != nullptr) process_.services.request.destroy(stock_request_);
  const std::lock_guard lock(process_.mutex);
  operation_.release();
}

void Request::start(bool alone) {
  operation_.start(alone);
  started_ = true;
}

void Request::poll() {
  // A start changes the state before it sets the flag, so this reads the flag first.
  const bool started = started_;
  const Operation::State state = operation_.state();
  if (state == Operation::State::stock) {
    try {
      poll_stock();
    } catch (const std::exception& error) {
      finish(process_.report(error));
    }
  } else if (started && state == Operation::State::failed) {
    finish(operation_.error());
  } else if (started && state == Operation::State::finished) {
    team_->count_kernels({args_.get().collective, args_.get().form}, bytes_, operation_.route());
    finish(0);
  }
}

void Request::poll_stock() {
  if (stock_ == Stock::uncalled) {
    Sequence& sequence = operation_.sequence();
    if (sequence.stock_started != operation_.stock_number() || !call_stock()) return;
    stock_ = persistent() ? Stock::inactive : Stock::active;
    ++sequence.stock_started;
    --sequence.backlog;
  }
  if (!started_) return;
  if (stock_error_ != 0) return finish(stock_error_);
  if (operation_.has_failed()) return finish(operation_.error());
  if (stock_ == Stock::inactive && !restart_stock()) return;

  int error = 0;
  if (!process_.services.request.test(stock_request_, &error)) return;
  stock_ = Stock::inactive;
  if (staging_ && error == 0) staging_->store();
  team_->count_stock(args_.get(), bytes_, staged_);
  finish(error != 0 ? error : operation_.error());
}

/// Returns false while the call is waiting for the other ranks.
bool Request::call_stock() {
  try {
    if (!operation_.has_failed()) {
      if (!std::exchange(loaded_, true)) stage();
      if (!may_enter_stock()) return false;
      stock_error_ = process_.services.comm.stock(
          team_->handle(), staging_ ? &staging_->args() : &args_.get(), &stock_request_);
    }
  } catch (const std::exception& error) {
    fail_before_stock(error);
  }
  return true;
}

Call Request::describe() const {
  return process_.describe(team_->shape_for(args_.get().collective), args_.get());
}

void Request::stage() {
  const Call call = initialized_ ? *initialized_ : describe();
  staged_ = call.needs_staging();
  if (staged_ || (operation_.all_staged() && call.args().op != nullptr))
    staging_.emplace(process_, call, operation_.copy_stream(), operation_.all_staged());
  if (staging_ && !persistent()) staging_->load();
}

bool Request::may_enter_stock() {
  const std::lock_guard lock(process_.mutex);
  loaded_ = !operation_.may_enter_stock();
  return !loaded_;
}

void Request::fail_before_stock(const std::exception& error) {
  const std::lock_guard lock(process_.mutex);
  operation_.fail_before_stock(error);
}

bool Request::restart_stock() {
  try {
    if (const std::lock_guard lock(process_.mutex); !operation_.default_stream_has_drained())
      return false;
    if (!std::exchange(loaded_, true) && staging_) staging_->load();
    if (!may_enter_stock()) return false;
  } catch (const std::exception& error) {
    fail_before_stock(error);
    return false;
  }
  if (const int error = process_.services.request.start(stock_request_); error != 0) {
    finish(error);
    return false;
  }
  stock_ = Stock::active;
  return true;
}

void Request::finish(int error) {
  operation_.tracker().end();
  result_ = error;
  started_ = false;
}

bool Request::settle(std::optional<int>& result) {
  const bool awaits_stock =
      operation_.state() == Operation::State::stock && stock_ == Stock::uncalled;
  if (started_ || !operation_.is_at_rest() || awaits_stock) return false;
  result = std::exchange(result_, std::nullopt);
  return true;
}

}  // namespace gpucoll
