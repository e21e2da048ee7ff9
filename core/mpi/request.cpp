#include "core/mpi/request.hpp"

namespace gpucoll {

Request::Request(Process& process, std::shared_ptr<Team> team, const Call& call)
    : process_(process),
      team_(std::move(team)),
      args_(process.services, team_->object(), call),
      bytes_(call.bytes()),
      operation_(process, *team_, call),
      started_(!persistent()) {
  operation_.request = this;
}

Request::~Request() {
  if (stock_request_ != nullptr) process_.services.request.destroy(stock_request_);
  const std::lock_guard lock(process_.mutex);
  operation_.leave();
}

void Request::start(bool alone) {
  operation_.start(alone);
  started_ = true;
}

void Request::poll() {
  // In this order: a start changes the state before it sets the flag.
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
    team_->count(args_.get().collective, args_.get().form, bytes_, operation_.route());
    finish(0);
  }
}

void Request::poll_stock() {
  if (stock_ == Stock::uncalled) {
    Sequence& sequence = operation_.sequence();
    if (sequence.stock_started != operation_.stock_number() || !call_stock()) return;
    stock_ = persistent() ? Stock::inactive : Stock::active;
    ++sequence.stock_started;
    --team_->backlog;
  }
  if (!started_) return;
  if (stock_error_ != 0) return finish(stock_error_);
  if (operation_.failed()) return finish(operation_.error());
  if (stock_ == Stock::inactive && !restart_stock()) return;

  int error = 0;
  if (!process_.services.request.test(stock_request_, &error)) return;
  stock_ = Stock::inactive;
  if (staging_ && error == 0) staging_->store();
  team_->count_stock(args_.get(), bytes_, staging_.has_value());
  finish(error != 0 ? error : operation_.error());
}

/// Returns false while it waits for the other ranks.
bool Request::call_stock() {
  try {
    if (!operation_.failed()) {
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

void Request::stage() {
  const gpucoll_args& args = args_.get();
  const Call call = process_.describe(team_->shape_for(args.collective), args);
  if (call.needs_staging())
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
    if (!default_stream_) {
      const std::lock_guard lock(process_.mutex);
      default_stream_ = operation_.take_marker();
    }
    if (default_stream_ && !default_stream_->passed()) return false;
    default_stream_.reset();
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
  result_ = error;
  started_ = false;
}

bool Request::settle(std::optional<int>& result) {
  const bool awaits_stock =
      operation_.state() == Operation::State::stock && stock_ == Stock::uncalled;
  if (started_ || !operation_.rests() || awaits_stock) return false;
  result = std::exchange(result_, std::nullopt);
  return true;
}

}  // namespace gpucoll
