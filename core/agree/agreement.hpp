// The voting loop, by which all ranks of a team come to the same decision about one call.
//
// Each rank publishes a descriptor in its control segment, and reads those of its node. It then
// tries to prepare the call, and votes on the outcome. Node leaders combine the votes across nodes.
// The ranks try again, with a fallback if one is needed, until all are ready or the call must be
// staged. MPI calls and the set-ups for stream calls both use this loop.
//
// No method waits, and all need the process's mutex.
#pragma once

#include "core/agree/internode_vote.hpp"
#include "core/agree/watchdog.hpp"

namespace gpucoll {

class Agreement;

/// One rank's work in an agreement. This base class is always ready, which makes a barrier.
class Voter {
 public:
  struct Proposal {
    Status status;
    uint64_t time = 0;        ///< See `RunQueue`.
    bool speculates = false;  ///< The rank will run its kernel at once if its whole node will.
  };

  virtual ~Voter() = default;

  /// Tries to prepare the call. If the result is empty, the loop asks again later.
  virtual std::optional<Proposal> attempt(Agreement& /*agreement*/) { return {{Status::ready}}; }
  /// Does work that can overlap with the exchange of the votes.
  virtual void after_voting() {}
  /// Is called once in an attempt in which all ranks of this node have proposed to speculate.
  virtual void speculate() {}
  /// Returns the proxy whose chunks may carry this node's votes, or null.
  virtual MessageProxy* vote_carrier() { return nullptr; }
  /// Gives up an attempt that cannot pass. If it returns false, the loop asks again later.
  virtual bool withdraw() { return true; }
  /// Takes in the combined vote of an attempt. If it returns false, the loop asks again later.
  virtual bool accept(const Vote& /*result*/) { return true; }
};

class Agreement {
 public:
  /// `tag` names the descriptor. Every rank must publish one for a start, or without a `call_id`.
  Agreement(Team& team, uint64_t tag, std::optional<CallId> call_id, const Signature& signature);
  ~Agreement();

  /// The caller fills in the rest of this rank's descriptor, and then publishes it.
  [[nodiscard]] CallDescriptor& own() const { return own_; }
  void publish();

  /// Runs the loop as far as it can go, and returns the final vote once there is one. Throws if the
  /// ranks' calls do not match, or if the watchdog ends the call.
  std::optional<Vote> advance(Voter& voter, Watchdog& watchdog);

  /// Returns whether every rank of this node has reached the call.
  [[nodiscard]] bool has_gathered() const { return heard_ == ranks_; }
  /// Returns whether the loop may be waiting for a rank of any node to reach the call.
  [[nodiscard]] bool awaits_ranks() const {
    return !has_gathered() || (attempt_ == 0 && node_result_ && !result_);
  }
  [[nodiscard]] std::span<CallDescriptor* const> descriptors() const {
    return std::span(descriptors_).first(heard_);
  }
  /// Returns what this node assumes for the current attempt. A voter may lower these values.
  Capabilities& capabilities() { return node_vote_.capabilities; }
  [[nodiscard]] const Memories& memories_on_node() const { return node_vote_.memories; }
  [[nodiscard]] int attempt() const { return attempt_; }
  [[nodiscard]] bool is_first_attempt() const { return attempt_ == 0; }
  /// Returns whether a rank of this node has already voted, in this attempt, to give the call up.
  [[nodiscard]] bool has_been_given_up() const;
  /// Returns this rank's vote, while the result of that attempt is still unknown.
  [[nodiscard]] std::optional<Status> pending_vote() const {
    return result_ ? std::nullopt : own_vote_;
  }

  /// Asks a node that has not voted yet to veto the first attempt, so that this node can withdraw.
  void request_veto() { descriptors_[0]->wants_veto.store(true, std::memory_order_relaxed); }
  [[nodiscard]] bool is_vetoed() const {
    return attempt_ == 0 && descriptors_[0]->vetoed.load(std::memory_order_relaxed);
  }

 private:
  void watch(Watchdog& watchdog);
  void seek_veto();
  [[nodiscard]] bool has_passed(int index) const;
  bool gather();
  void read_descriptors();
  std::optional<Voter::Proposal> propose(Voter& voter);
  void cast(const Voter::Proposal& proposal);
  std::optional<Vote> tally(Voter& voter);
  std::optional<Vote> tally_node();
  std::optional<Vote> tally_across_nodes(const Vote& of_node, Voter& voter);
  [[nodiscard]] Absentees absentees() const;

  ShmControl& control_;
  Team& team_;
  const uint64_t tag_;
  const std::optional<CallId> call_id_;
  const int ranks_;  ///< The number of ranks on this node.
  CallDescriptor& own_;
  std::unique_ptr<InternodeVote> internode_vote_;        ///< Only a node's leader has one.
  std::optional<VoteInbox::Subscription> subscription_;  ///< Any rank may be sent chunks.
  bool published_ = false;
  std::array<CallDescriptor*, kMaxRanks> descriptors_;
  int heard_ = 0;   ///< The ranks before this index have reached the call.
  int voters_ = 0;  ///< The number of those ranks that have published a descriptor.
  int attempt_ = 0;
  Vote node_vote_;  ///< This node's vote, apart from the statuses and times.
  std::optional<Status> own_vote_;
  std::optional<Vote> node_result_;
  std::optional<Vote> result_;
  int skipped_inspections_ = 0;
};

}  // namespace gpucoll
