// Holds the votes and the chunks that have arrived from other nodes as control messages, and
// answers for the calls that this process is not voting on.
//
// A rank with host buffers sends no vote, so each vote is also a question. A process that gets one
// for a call which it has left to the stock component answers with a refusal, and the sender then
// goes to the stock component too. A process that has not voted yet grants a request for a veto.
#pragma once

#include <list>
#include <unordered_set>

#include "core/control/shm_control.hpp"
#include "transports/ucx/network.hpp"

namespace gpucoll {

class VoteInbox {
 public:
  enum class Kind : uint8_t {
    vote,
    refusal,
    veto_request,
    veto,     ///< The first attempt is certain not to pass.
    promise,  ///< A veto request that this process has granted. It is never sent.
    chunk,
  };

  struct Header {
    Kind kind;
    uint64_t tag;
    std::optional<CallId> call_id;
    int attempt = 0;
    int number = 0;  ///< A vote's round, or a chunk's place among those from the same sender.
    Vote vote{};
  };

  struct Packet : Header {
    uint64_t sender;
    Bytes data;
  };

  /// Keeps the packets with one tag in the inbox, for as long as it lives.
  class Subscription {
   public:
    Subscription(VoteInbox& inbox, uint64_t tag) : inbox_(inbox), tag_(tag) {
      inbox.subscribed_.insert(tag);
    }
    ~Subscription() { inbox_.subscribed_.erase(inbox_.subscribed_.find(tag_)); }
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;

   private:
    VoteInbox& inbox_;
    uint64_t tag_;
  };

  VoteInbox(Network& network, const ShmControl& control) : network(network), control_(control) {}

  /// Sends several packets in one message. The data belongs to the last.
  void send(uint64_t peer, std::span<const Header> headers, std::span<const std::byte> data = {});
  /// Receives messages, publishes other nodes' errors on this node, and sends the answers due.
  void collect();
  /// Returns whether the inbox holds a vote that this process may yet have to refuse.
  [[nodiscard]] bool may_owe_refusal() const;

  Network& network;
  std::list<Packet> packets;
  /// The tags of the calls that this process has reached as a leader, and has sent no vote on.
  std::unordered_set<uint64_t> unvoted;
  /// The latest start of each persistent request that can still be started, by its `_init`'s tag.
  std::unordered_map<uint64_t, uint64_t> starts;

 private:
  void receive(const Network::Message& message);
  bool keep_or_answer(Packet& packet);
  void answer(const Packet& packet, Kind kind);
  [[nodiscard]] bool has_reached(const CallId& call_id) const;
  [[nodiscard]] bool has_failed(uint64_t call) const;

  const ShmControl& control_;
  std::unordered_multiset<uint64_t> subscribed_;
};

}  // namespace gpucoll
