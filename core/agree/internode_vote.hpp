// How the nodes of a team add up their votes. Their leaders swap them, by recursive doubling.
//
// A rank on host buffers sends nothing, so a vote is also a question. A process that gets one for
// a call which it has left to the stock component refuses it, and the sender then does the same.
#pragma once

#include <list>
#include <unordered_set>

#include "core/algorithms/doubling.hpp"
#include "core/control/shm_control.hpp"
#include "transports/ucx/network.hpp"

namespace gpucoll {

/// A process's votes that have come and not been counted.
class VoteInbox {
 public:
  struct Packet {
    uint64_t tag;
    std::optional<CallId> call_id;
    int attempt;
    int round;
    std::optional<Vote> summary;  ///< empty in a refusal
    uint64_t sender;
  };

  VoteInbox(Network& network, const ShmControl& control) : network(network), control_(control) {}

  /// Takes in what has come, pins the error records, and refuses the votes that it can.
  void collect();
  /// Whether it holds a vote that this process may yet have to refuse.
  [[nodiscard]] bool may_owe_refusal() const;

  Network& network;
  std::list<Packet> packets;
  std::unordered_set<uint64_t> open;  ///< the tags of this process's referendums

 private:
  const ShmControl& control_;
};

class InternodeVote {
 public:
  /// `leaders` has the network's name for each node's.
  InternodeVote(VoteInbox& box, std::span<const uint64_t> leaders, int node, uint64_t tag,
                std::optional<CallId> call_id);
  ~InternodeVote() { box_.open.erase(tag_); }
  InternodeVote(const InternodeVote&) = delete;
  InternodeVote& operator=(const InternodeVote&) = delete;

  /// Does not wait. Call it with this node's vote until it returns the sum of all, which ends the
  /// attempt.
  std::optional<Vote> count(const Vote& own);
  /// The nodes that the last `count` has not heard from.
  [[nodiscard]] const std::vector<int>& awaited() const { return awaited_; }

 private:
  /// The nodes of a round all send to each other, so that each may be refused.
  struct Round {
    int number;
    std::vector<int> nodes;
    int only = -1;  ///< if not negative, the node whose vote is the round's result
  };

  void send(const Round& round);
  bool receive(const Round& round);

  VoteInbox& box_;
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
