// How the nodes of a team add up their ballots. Their leaders swap them, by recursive doubling.
//
// A rank on host buffers sends nothing, so a ballot is also a question. A process that gets one for
// a call which it has left to the stock component refuses it, and the sender then does the same.
#pragma once

#include <list>
#include <unordered_set>

#include "core/algorithms/doubling.hpp"
#include "core/control/shm_control.hpp"
#include "transports/ucx/network.hpp"

namespace gpucoll {

/// A process's ballots that have come and not been counted.
class BallotBox {
 public:
  struct Letter {
    uint64_t tag;
    std::optional<Turn> turn;
    int attempt;
    int round;
    std::optional<Ballot> ballot;  ///< empty in a refusal
    uint64_t sender;
  };

  BallotBox(Network& network, const Board& board) : network(network), board_(board) {}

  /// Takes in what has come, pins the notices, and refuses the ballots that it can.
  void collect();
  /// Whether it holds a ballot that this process may yet have to refuse.
  [[nodiscard]] bool may_owe_refusal() const;

  Network& network;
  std::list<Letter> letters;
  std::unordered_set<uint64_t> open;  ///< the tags of this process's referendums

 private:
  const Board& board_;
};

class Referendum {
 public:
  /// `leaders` has the network's name for each node's.
  Referendum(BallotBox& box, std::span<const uint64_t> leaders, int node, uint64_t tag,
             std::optional<Turn> turn);
  ~Referendum() { box_.open.erase(tag_); }
  Referendum(const Referendum&) = delete;
  Referendum& operator=(const Referendum&) = delete;

  /// Does not wait. Call it with this node's ballot until it returns the sum of all, which ends the
  /// attempt.
  std::optional<Ballot> count(const Ballot& own);
  /// The nodes that the last `count` has not heard from.
  [[nodiscard]] const std::vector<int>& awaited() const { return awaited_; }

 private:
  /// The nodes of a round all send to each other, so that each may be refused.
  struct Round {
    int number;
    std::vector<int> nodes;
    int only = -1;  ///< if not negative, the node whose ballot is the round's result
  };

  void send(const Round& round);
  bool receive(const Round& round);

  BallotBox& box_;
  std::span<const uint64_t> leaders_;
  int node_;
  uint64_t tag_;
  std::optional<Turn> turn_;
  std::vector<Round> rounds_;
  Network::Clock::time_point begun_ = Network::Clock::now();
  int attempt_ = 0;
  size_t sent_ = 0;
  size_t received_ = 0;
  std::vector<int> awaited_;
  Ballot sum_;
};

}  // namespace gpucoll
