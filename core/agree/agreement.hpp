// One call's talk on the board: each rank posts what it holds, reads the others' posts, and votes.
// On several nodes, each one's leader then takes its votes to a referendum.
// Nothing here waits: a method that needs a slower rank says so, and is called again.
#pragma once

#include "core/context/team.hpp"

namespace gpucoll {

class Agreement {
 public:
  Agreement(Process& process, Team& team, uint64_t tag, std::optional<CallId> call_id);
  ~Agreement();
  Agreement(const Agreement&) = delete;
  Agreement& operator=(const Agreement&) = delete;

  [[nodiscard]] CallDescriptor& own() const { return own_; }
  void publish();

  /// True once every rank has posted, or has passed on to the stock component.
  bool gather();
  [[nodiscard]] bool all_posted() const { return posted_ == ranks_; }
  [[nodiscard]] std::span<CallDescriptor* const> descriptors() const {
    return std::span(descriptors_).first(heard_);
  }
  /// Fills in the vote's first caller and its odd one. All must have posted.
  void compare_calls(Vote& summary) const;
  /// The ranks of this node that have not come, by their index.
  [[nodiscard]] std::vector<int> absent() const;
  /// On a node's leader: the nodes whose votes it waits for.
  [[nodiscard]] std::vector<int> awaited_nodes() const {
    return internode_vote_ ? internode_vote_->awaited() : std::vector<int>();
  }

  [[nodiscard]] int attempt() const { return attempt_; }
  void vote(Status status, uint64_t time);
  /// Once all have voted, returns the result and begins the next attempt. `blank` is this node's
  /// vote but for the votes.
  std::optional<Vote> tally(const Vote& blank);

 private:
  std::optional<Vote> hear_all_nodes(const Vote& own);

  ShmControl& control_;
  Team& team_;
  uint64_t tag_;
  std::optional<CallId> call_id_;
  const int ranks_;  ///< on this node
  CallDescriptor& own_;
  std::unique_ptr<InternodeVote> internode_vote_;
  bool published_ = false;
  std::array<CallDescriptor*, kMaxRanks> descriptors_;
  int heard_ = 0;
  int posted_ = 0;
  int attempt_ = 0;
};

}  // namespace gpucoll
