// Combines the votes of a team's nodes. Their leaders exchange them by recursive doubling.
#pragma once

#include "core/algorithms/doubling.hpp"
#include "core/control/vote_inbox.hpp"

namespace gpucoll {

class InternodeVote {
 public:
  /// `leaders` holds the network id of each node's leader.
  InternodeVote(VoteInbox& inbox, std::span<const uint64_t> leaders, int node, uint64_t tag,
                std::optional<CallId> call_id);
  ~InternodeVote() { inbox_.open.erase(tag_); }
  InternodeVote(const InternodeVote&) = delete;
  InternodeVote& operator=(const InternodeVote&) = delete;

  /// Never waits. Call it with this node's vote until it returns the combined vote of all nodes.
  std::optional<Vote> count(const Vote& own);
  /// Returns the nodes that the last `count` was still waiting for.
  [[nodiscard]] const std::vector<int>& awaited() const { return awaited_; }

 private:
  /// Every node of a round sends to every other, so that each can get a refusal.
  struct Round {
    int number;
    std::vector<int> nodes;
    int only = -1;  ///< If this is not negative, that node's vote alone is the round's result.
  };

  void send(const Round& round);
  bool receive(const Round& round);

  VoteInbox& inbox_;
  std::span<const uint64_t> leaders_;
  int node_;
  uint64_t tag_;
  std::optional<CallId> call_id_;
  std::vector<Round> rounds_;
  Network::Clock::time_point begun_ = Network::Clock::now();
  int attempt_ = 0;
  size_t sent_ = 0;
  size_t received_ = 0;
  std::vector<int> awaited_;
  Vote sum_;
};

}  // namespace gpucoll
