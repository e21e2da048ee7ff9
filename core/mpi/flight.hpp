// A call's way on kernels: post, agree, wait for its turn, launch until done, unpack.
// No method waits. All need the process's mutex.
#pragma once

#include "core/agree/watchdog.hpp"
#include "core/mpi/preparation.hpp"

namespace gpucoll {

class Flight {
 public:
  enum class Decision {
    pending,
    kernels,
    stock,   ///< and some ranks may be there already
    staged,  ///< the same, but every rank has come to this decision
  };

  /// `device_context` is null on a rank that is idle, or that is `staged`.
  Flight(Process& process, Team& team, const Call& call, const CommConfig::Snapshot& config,
         std::shared_ptr<DeviceContext> device_context, Buffer input, Buffer output);
  ~Flight();
  Flight(const Flight&) = delete;
  Flight& operator=(const Flight&) = delete;

  /// Shows the call to the peers. A persistent one is then only prepared, not run.
  void descriptor(const CallId& call_id, bool may_be_ordered);
  /// Begins another run of a persistent call.
  void repost();

  Decision agree();
  /// True when the result is in the user's buffer.
  bool run();

  [[nodiscard]] const Route& route() const { return executable_.route; }
  [[nodiscard]] const Signature& signature() const { return signature_; }
  [[nodiscard]] bool launched() const { return phase_ >= Phase::executing; }

  /// Whether it may be given up, since no peer can launch without hearing more from this rank.
  [[nodiscard]] bool may_abandon() const {
    return phase_ == Phase::gather || (phase_ == Phase::tally && !may_have_begun());
  }

  /// The link to a collnet, if a chunk is waiting there.
  [[nodiscard]] Collnet* due_collnet();
  /// Whether the call cannot get any further unless the CPU moves its chunks.
  [[nodiscard]] bool needs_proxy() const { return proxy_ != nullptr; }

  /// This rank cannot use kernels. It still takes part in the agreement, so that a mismatch, a
  /// timeout or a failure reaches all ranks before any enters a stock component.
  bool staged = false;
  /// No other call can begin in this process before this one has ended.
  bool exclusive = false;
  /// Whether work goes behind the default stream. If not, the caller has seen that stream drain.
  bool ordered = false;

 private:
  enum class Phase {
    gather,
    prepare,
    vote,
    tally,
    counted,
    queued,
    executing,
    await_visitors,
    unpack,
    done
  };

  void make_copies();
  void describe_buffers(bool time_sliced);
  void describe_again(bool time_sliced);
  Exports::Lease export_of(const Buffer& buffer, bool time_sliced);
  void vote_for_staging();
  [[nodiscard]] bool may_offer(const Buffer& buffer, bool time_sliced) const;
  void count_uses();
  void describe_across_nodes();
  [[nodiscard]] Buffers own_blocks() const;
  Decision read_descriptors();
  void read_capabilities();
  void prepare();
  [[nodiscard]] bool opens_by_vote() const;
  void open_buffers();
  [[nodiscard]] bool exposes_input() const;
  [[nodiscard]] bool packs_before_vote() const;
  bool marker_passed();
  void vote();
  void clear_for_standby();
  Decision conclude(const Vote& tally);
  void warn_of(const Vote& tally);

  void keep_watch();
  void check_buffers_are_lent() const;
  [[nodiscard]] bool may_have_begun() const;

  void launch();
  void start_kernel(bool may_stand_by);
  void launch_early();
  bool settle_gate(const Vote& tally);
  bool visitors_finished();
  void release_queue();
  void finish_kernel();
  void release_memory();
  [[nodiscard]] Stream stream() const;

  Process& process_;
  Team& team_;
  const std::shared_ptr<DeviceContext> device_context_;
  const CommConfig::Snapshot& config_;
  const Reduction reduction_;
  Signature signature_;
  const Pattern pattern_;
  const gpucoll_form form_;
  const bool overwrites_input_;  ///< in a way that peers which map the input would error record
  /// In place, a rank's result lands on parts of its input that are not its own.
  const bool displaces_output_;
  Buffer input_;
  Buffer output_;
  std::array<Exports::Lease, 2> leases_;

  Phase phase_ = Phase::done;
  uint64_t tag_ = 0;
  uint64_t first_tag_ = 0;  ///< error records go by it, in every run of a persistent call
  std::optional<Agreement> agreement_;
  std::shared_ptr<const NodeMap> node_map_;
  std::vector<Block> blocks_;  ///< across nodes, where they are too many to post
  Vote blank_;                 ///< this node's, but for the votes
  Status status_ = Status::ready;
  std::string reason_;
  bool counts_uses_ = false;  ///< its buffers are worth mapping, if they are used again
  bool may_be_ordered_ = false;
  bool prepared_ = false;
  bool restarted_ = false;  ///< it is a run of a persistent call, and not its `_init`
  bool at_gate_ = false;
  bool asked_for_standby_ = false;
  std::optional<Vote> tally_;
  bool consented_ = false;  ///< its last vote lets the kernels run
  Watchdog watchdog_;
  Executable executable_;
  std::unique_ptr<Marker> marker_;
  Proxy* proxy_ = nullptr;  ///< while it works for this call
};

}  // namespace gpucoll
