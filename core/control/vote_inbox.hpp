// Holds the votes that have arrived from other nodes and have not been counted yet.
//
// A rank with host buffers sends no vote, so each vote is also a question. A process that gets one
// for a call which it has left to the stock component answers with a refusal, and the sender then
// goes to the stock component too.
#pragma once

#include <list>
#include <unordered_set>

#include "core/control/shm_control.hpp"
#include "transports/ucx/network.hpp"

namespace gpucoll {

class VoteInbox {
 public:
  struct Packet {
    uint64_t tag;
    std::optional<CallId> call_id;
    int attempt;
    int round;
    std::optional<Vote> vote;  ///< Empty in a refusal.
    uint64_t sender;
  };

  VoteInbox(Network& network, const ShmControl& control) : network(network), control_(control) {}

  /// Receives messages, publishes other nodes' errors on this node, and sends the refusals due.
  void collect();
  /// Returns whether the inbox holds a vote that this process may yet have to refuse.
  [[nodiscard]] bool may_owe_refusal() const;

  Network& network;
  std::list<Packet> packets;
  std::unordered_set<uint64_t> open;  ///< The tags of the calls that this process is voting on.

 private:
  const ShmControl& control_;
};

}  // namespace gpucoll
