// Combines the votes of a team's nodes. Their leaders exchange them by recursive doubling.
#pragma once

#include "core/agree/message_proxy.hpp"

namespace gpucoll {

class InternodeVote {
 public:
  InternodeVote(Team& team, uint64_t tag, std::optional<CallId> call_id);
  ~InternodeVote() { inbox_.unvoted.erase(tag_); }
  InternodeVote(const InternodeVote&) = delete;
  InternodeVote& operator=(const InternodeVote&) = delete;

  /// Never waits. Call it with this node's vote until it returns the combined vote of all nodes.
  /// Votes travel with the chunks of a `carrier` where they can.
  std::optional<Vote> count(const Vote& own, MessageProxy* carrier = nullptr);
  /// Returns the nodes that the last `count` was still waiting for.
  [[nodiscard]] const std::vector<int>& awaited() const { return awaited_; }

  /// Call this throughout the first attempt. Returns whether that attempt is certain not to pass.
  /// If this node or another has `wanted` that, it looks for a node that has not voted yet.
  bool seek_veto(bool wanted);

 private:
  using Kind = VoteInbox::Kind;

  /// Every node of a round sends to every other, so that each can get a refusal.
  struct Round {
    int number;
    std::vector<int> nodes;
    int only = -1;  ///< If this is not negative, that node's vote alone is the round's result.
  };

  void list_rounds();
  void send(const Round& round, MessageProxy* carrier);
  void send_alone(uint64_t peer, const VoteInbox::Header& header);
  bool receive(const Round& round);
  template <class Test>
  [[nodiscard]] bool has_packet(Test test) const;
  [[nodiscard]] bool is_vetoed() const;

  Team& team_;
  VoteInbox& inbox_;
  const VoteInbox::Subscription subscription_;
  std::span<const uint64_t> leaders_;
  int node_;
  uint64_t tag_;
  std::optional<CallId> call_id_;
  std::vector<Round> rounds_;
  bool is_guest_ = false;
  Network::Clock::time_point begun_ = Network::Clock::now();
  int attempt_ = 0;
  size_t sent_ = 0;
  size_t received_ = 0;
  size_t asked_ = 0;  ///< The nodes of the rounds before this one have been asked for a veto.
  bool vetoes_ = false;
  std::vector<int> awaited_;
  Vote sum_;
};

}  // namespace gpucoll
