// The state machine of an MPI call. It takes the call from its start until the result is in the
// user's buffer, or until the call is known to belong to a stock component.
//
//   queued -> agreeing -> agreed -> running -> awaiting_peers -> unpacking -> finished
//               |   |
//               |   +-> draining -> stock
//               +-> inactive -> restarting -> agreeing         (a persistent request)
//
//   finished -> inactive -> offering -> agreed or agreeing     (a blocking call that is repeated)
//
// Any state can lead to `failed`. Any thread may advance an operation, and no step waits. All
// methods need the process's mutex, unless they say otherwise.
//
// operation.cpp has the transitions, operation_vote.cpp has the call's part in the voting loop, and
// operation_repeat.cpp has the repeats.
#pragma once

#include "core/agree/offer.hpp"
#include "core/mpi/call_tracker.hpp"
#include "core/mpi/default_stream.hpp"
#include "core/mpi/kernel_run.hpp"

namespace gpucoll {

class Request;

/// An earlier blocking call with the same arguments and buffers.
struct Precedent {
  uint64_t tag = 0;      ///< Zero if there is none.
  uint64_t repeats = 0;  ///< How often in a row all ranks of the node have repeated that call.
};

class Operation final : private Voter {
 public:
  enum class State {
    queued,          ///< An earlier call of the sequence must be decided first.
    restarting,      ///< A persistent request has been started.
    offering,        ///< The ranks of the node find out whether all repeat the same call.
    agreeing,        ///< The ranks are in the voting loop.
    agreed,          ///< The call is waiting for its place in the run queue.
    running,         ///< This rank's kernel, if it has one, is running.
    awaiting_peers,  ///< The peers' kernels may still be using this rank's buffers.
    unpacking,       ///< The result is being copied from a packed copy to the user's buffer.
    draining,        ///< The call will be staged once the default stream has drained.
    // In the following states the operation is at rest.
    inactive,  ///< A persistent request has never been started, or a blocking call is kept.
    finished,
    stock,
    failed,
  };

  /// Needs a thread inside MPI, without the mutex. `request` is null for a blocking call.
  Operation(Team& team, Sequence& sequence, const Call& call, Request* request = nullptr);

  /// Gives the call its number in the sequence. It is `alone` if the rank has no other call
  /// pending.
  void enter(const Call& call, bool alone, Precedent precedent = {});
  /// Starts a persistent request, even if its `_init` has not been decided yet.
  void start(bool alone);
  /// Must be called before a request's start returns to the application. See `DefaultStreamOrder`.
  void detach();
  /// Returns whether the state has changed.
  bool advance();
  /// Gives back the memory and the descriptor of an operation that is at rest.
  void release() { release(state()); }

  // These serve the repeats of a blocking call.

  /// As `release`, but an operation that is likely to be repeated keeps its program.
  void keep_or_release();
  [[nodiscard]] bool is_kept() const { return state() == State::inactive && buffers_; }
  /// Describes this call for the next with the same arguments.
  [[nodiscard]] Precedent as_precedent() const {
    return repeatable_ && !failed_ ? Precedent{call_tag_, precedent_.repeats} : Precedent{};
  }
  /// Returns whether the settings and the buffers of a kept operation are still the same. This
  /// needs a thread inside MPI, and no mutex.
  [[nodiscard]] bool is_unchanged() const;
  /// Runs a kept operation again, unless it returns false. If the peers do not repeat the same
  /// call, the operation comes to rest as `inactive`. In both cases the call needs a new operation.
  bool repeat();

  [[nodiscard]] Sequence& sequence() const { return sequence_; }
  [[nodiscard]] uint64_t number() const { return call_id_.number; }
  [[nodiscard]] Request* request() const { return request_; }
  [[nodiscard]] bool is_behind() const {
    return state() == State::queued && sequence_.decided < number();
  }
  [[nodiscard]] bool is_eager() const { return default_stream_.is_eager(); }
  [[nodiscard]] bool needs_proxy() const { return kernel_ && kernel_->needs_proxy(); }
  /// Returns the link to a collnet if a chunk is waiting there, and otherwise null.
  [[nodiscard]] Collnet* due_collnet();

  // These three serve the state `stock`.
  bool default_stream_has_drained() { return default_stream_.has_drained(); }
  /// Call this once the rank's data is in host memory. Throws if the call is to fail.
  bool may_enter_stock();
  void fail_before_stock(const std::exception& error) { note_failure(State::stock, error); }

  /// This needs no mutex. Neither do the methods below it, once the operation is at rest.
  [[nodiscard]] State state() const { return state_.load(std::memory_order_acquire); }
  [[nodiscard]] bool is_at_rest() const { return state() >= State::inactive; }
  /// A call can have an MPI error code and still go to a stock component, so that no peer hangs.
  [[nodiscard]] int error() const { return error_; }
  /// A call that has failed must not be run on a stock component, even in the state `stock`.
  [[nodiscard]] bool has_failed() const { return failed_; }
  /// Returns whether every rank is known to stage the call.
  [[nodiscard]] bool all_staged() const { return all_staged_; }
  /// Returns the call's place among those of its sequence that go to a stock component.
  [[nodiscard]] uint64_t stock_number() const { return stock_number_; }
  /// Returns the stream for staging's copies: `unordered` if the default stream has been waited
  /// for.
  [[nodiscard]] Stream copy_stream() const { return copy_stream_; }
  [[nodiscard]] const Route& route() const { return prepared_->route; }
  CallTracker& tracker() { return tracker_; }

 private:
  /// Memory that the program uses, and that a kept operation holds only while it runs.
  struct Loan {
    std::weak_ptr<const void> owner;
    std::shared_ptr<const void> held;
  };

  // The transitions.
  State step(State state);
  State announce();
  State restart();
  State agree();
  State go_to_kernels(const Vote& result);
  State go_to_stock(bool all_staged);
  State begin_run();
  State poll_run();
  State await_peers();
  State finish();
  State fail(State state, const std::exception& error);
  void note_failure(State state, const std::exception& error);
  void release(State state);
  [[nodiscard]] bool may_have_begun(State state) const;
  void check_health(State state);

  // The call's part in the voting loop.
  void publish_descriptor();
  std::optional<Proposal> attempt(Agreement& agreement) override;
  void after_voting() override;
  void speculate() override;
  MessageProxy* vote_carrier() override { return kernel_ ? kernel_->vote_carrier() : nullptr; }
  bool withdraw() override;
  bool accept(const Vote& result) override;
  std::optional<Proposal> propose();
  std::optional<Status> read_descriptors();
  Status describe_buffers(const GpuSharing& sharing);
  std::optional<Status> prepare_program();
  void launch_gated();
  void make_way();
  /// Returns false during the vote on a persistent request's `_init`.
  [[nodiscard]] bool will_run() const { return form_ != GPUCOLL_PERSISTENT || decided_; }

  // Repeats.
  [[nodiscard]] bool is_repeatable() const;
  bool let_go();
  bool take_back();
  State offer();
  bool has_waited_too_long();
  State decline();
  State run_again();

  // Launching.
  void consider_standby();
  void launch(bool gated);
  [[nodiscard]] KernelRun::Options launch_options() const;
  [[nodiscard]] bool has_kernel() const { return prepared_->program.has_work(); }
  [[nodiscard]] bool vote_opens_buffers() const;
  [[nodiscard]] bool packs_before_vote() const;
  [[nodiscard]] Stream stream() const;
  bool copies_are_done();
  void check_peers_lend_buffers() const;

  Team& team_;
  Sequence& sequence_;
  Request* const request_;
  const gpucoll_form form_;
  const CommConfig::Snapshot& config_;
  Signature signature_{};
  Reduction reduction_{};
  Memories memories_;
  std::atomic<State> state_ = State::queued;
  CallId call_id_{};       ///< In a persistent request, it names the latest start.
  uint64_t call_tag_ = 0;  ///< Errors are published under this tag.
  uint64_t run_tag_ = 0;   ///< Each run of a persistent request, and each barrier, has a new one.
  int error_ = 0;

  bool votes_;             ///< If this is false, the call goes straight to a stock component.
  bool is_short_ = false;  ///< The request may be eager.
  bool started_;
  bool decided_ = false;
  bool failed_ = false;
  bool all_staged_ = false;
  uint64_t stock_number_ = 0;
  Stream copy_stream_;

  CallTracker tracker_;
  DefaultStreamOrder default_stream_;
  std::shared_ptr<DeviceContext> device_context_;  ///< Null if this rank runs nothing on a GPU.
  std::optional<CallBuffers> buffers_;             ///< Empty if this rank must stage the call.
  std::shared_ptr<const NodeMap> node_map_;
  std::optional<Watchdog> watchdog_;
  Precedent precedent_;
  bool repeatable_ = false;
  Allocation home_;
  std::weak_ptr<DeviceContext> kept_context_;
  std::vector<Loan> loans_;
  std::optional<Offer> offer_;  ///< Empty in the operation's first call.
  std::optional<Agreement> agreement_;
  Capabilities agreed_;           ///< What the last vote that passed has assumed.
  std::optional<Status> status_;  ///< The outcome of the current attempt, until it is voted.
  /// When the offer was first found open, or when the vote was first found to hold up another call.
  std::optional<std::chrono::steady_clock::time_point> waiting_since_;
  std::string reason_;  ///< The cause of the last fallback that this rank has voted for.
  std::optional<PreparedCall> prepared_;
  bool keeps_program_ = false;  ///< A persistent request runs its last program again.
  std::optional<KernelRun> kernel_;
  std::unique_ptr<Marker> copies_;  ///< The end of the packing or unpacking that is under way.
};

}  // namespace gpucoll
