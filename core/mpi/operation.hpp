// An operation: a call's place in its team's sequence, from its start until it has run on kernels
// or is known to belong to a stock component. Any thread may advance it, under the process's mutex.
#pragma once

#include "core/mpi/barrier.hpp"
#include "core/mpi/flight.hpp"

namespace gpucoll {

class Request;

class Operation {
 public:
  enum class State {
    queued,
    rearming,  ///< a persistent call that has been started
    agreeing,
    running,
    draining,  ///< bound for stock, once the default stream has drained
    // In these it rests.
    dormant,  ///< a persistent call that is prepared for kernels
    finished,
    stock,
    failed,
  };

  /// On a thread inside MPI, without the mutex.
  Operation(Process& process, Team& team, const Call& call);

  /// Takes the next number in the sequence, unless it throws. It is `alone` if no other call is
  /// pending in the process.
  void enter(const Call& call, bool alone);
  /// Starts a persistent call, whether or not its path is known yet.
  void start(bool alone);

  /// Asking whether the default stream has drained takes microseconds. So a short nonblocking call
  /// that is alone does not ask, and tries to launch behind that stream before its start returns.
  [[nodiscard]] bool eager() const { return eager_; }
  /// Ends that attempt. What the application launches from now on is not waited for.
  void detach();

  /// Returns whether it got any further.
  bool advance();
  /// Gives back what it holds. It must rest.
  void leave();

  [[nodiscard]] Sequence& sequence() const { return sequence_; }
  [[nodiscard]] uint64_t number() const { return number_; }
  /// Whether an earlier call of its sequence has to be agreed on first.
  [[nodiscard]] bool is_behind() const {
    return state() == State::queued && sequence_.decided < number_;
  }

  /// In the state `stock`, once this rank's data is in host memory: whether it may enter the stock
  /// component. It throws if the call is to fail.
  bool may_enter_stock();
  /// Passes on a failure in that state to the other ranks.
  void fail_before_stock(const std::exception& error) { note_failure(error); }

  /// Needs no mutex, and nor does what follows, once it rests.
  [[nodiscard]] State state() const { return state_.load(std::memory_order_acquire); }
  [[nodiscard]] bool rests() const { return state() >= State::dormant; }
  /// An MPI error code. A call may have one and yet go to stock, so that no peer is left waiting.
  [[nodiscard]] int error() const { return error_; }
  /// If so, it is not to be run on a stock component, even in the state `stock`.
  [[nodiscard]] bool failed() const { return failed_; }
  /// Whether every rank is known to stage the call.
  [[nodiscard]] bool all_staged() const { return all_staged_; }
  /// Its place among the sequence's calls that go to stock.
  [[nodiscard]] uint64_t stock_number() const { return stock_number_; }
  /// Where to copy on: `free` if the application's default stream has been waited for.
  [[nodiscard]] Stream copy_stream() const { return copy_stream_; }
  [[nodiscard]] const Route& route() const { return flight_->route(); }
  /// With the mutex. See `Flight`.
  [[nodiscard]] Collnet* due_collnet() { return flight_ ? flight_->due_collnet() : nullptr; }
  [[nodiscard]] bool needs_proxy() const { return flight_ && flight_->needs_proxy(); }
  /// On the stock path, a persistent call's start leaves this to be waited for.
  std::unique_ptr<Marker> take_marker() { return std::move(default_stream_); }

  Request* request = nullptr;  ///< null for a blocking call

 private:
  State step(State state);
  State announce();
  State decide(Flight::Decision decision);
  State fail(State state, const std::exception& error);
  void note_failure(const std::exception& error);
  bool can_use_kernels(const Call& call);
  [[nodiscard]] bool has_room_to_agree() const;
  [[nodiscard]] CallId call_id() const { return team_.call_id(sequence_.index, number_); }
  void stop_hastening(State state);
  bool default_stream_drained();
  void follow_default_stream(bool may_hasten);

  Process& process_;
  Team& team_;
  Sequence& sequence_;
  const gpucoll_form form_;
  const CommConfig::Snapshot& config_;
  std::optional<std::pair<Buffer, Buffer>> buffers_;
  std::shared_ptr<DeviceContext> device_context_;
  std::unique_ptr<Marker> default_stream_;
  std::optional<Flight> flight_;
  std::optional<Barrier> barrier_;
  Signature signature_{};

  std::atomic<State> state_ = State::queued;
  uint64_t number_ = 0;
  uint64_t stock_number_ = 0;
  uint64_t barriers_ = 0;
  bool takes_part_;
  bool all_staged_ = false;
  bool decided_ = false;
  bool failed_ = false;
  bool started_;
  bool reduces_floats_ = false;  ///< or what has no kernel, on a device
  bool short_ = false;
  bool eager_ = false;
  Stream copy_stream_;
  int error_ = 0;
};

}  // namespace gpucoll
