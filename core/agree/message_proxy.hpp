// The proxy of a call on a speculative route. It sends each LL chunk as a control message, and puts
// the node's vote in the same message if the vote has the same receiver.
//
// Unlike a data worker's chunks, these can be dropped: the receiver's inbox discards them once
// their call is over. So a kernel may run before the vote has ended. No method waits, and all need
// the process's mutex.
#pragma once

#include "core/context/team.hpp"

namespace gpucoll {

class MessageProxy {
 public:
  /// Serves one attempt of a call.
  MessageProxy(Team& team, MessageLinks& links, const CallId& call_id, int attempt,
               const Program& program, std::span<const Flow> flows);

  /// Returns whether all chunks have been transferred. Unless it `collects`, the caller must fill
  /// the inbox.
  bool progress(bool collects);

  /// Holds a vote back for the next chunk to `peer`. Returns false if there is no such chunk.
  bool carry(uint64_t peer, const VoteInbox::Header& vote);
  [[nodiscard]] bool holds_votes() const { return !votes_.empty(); }
  /// Sends the votes that are held back, without a chunk.
  void release_votes();
  /// From now on the kernel gets zeros for each chunk, and what it sends is dropped.
  void abandon();

 private:
  struct Message {
    uint64_t peer;
    uint32_t bytes;
    int number;  ///< Its place among the chunks with the same peer and direction.
  };

  /// One direction of a link.
  struct Queue {
    MessageLinks::End* end;
    std::vector<Message> messages{};
    size_t done = 0;

    [[nodiscard]] std::span<const Message> left() const {
      return std::span(messages).subspan(done);
    }
  };

  static Queue list_messages(MessageLinks::End& end, const Program& program,
                             std::span<const Leg> legs);
  bool try_to_send(MessageLinks::End& end, const Message& message);
  bool try_to_receive(MessageLinks::End& end, const Message& message);
  bool receive_all();

  Team& team_;
  VoteInbox& inbox_;
  const VoteInbox::Header header_;
  const VoteInbox::Subscription subscription_;
  std::vector<Queue> sends_;
  std::vector<Queue> receives_;
  std::vector<std::pair<uint64_t, VoteInbox::Header>> votes_;  ///< Each with its receiver.
  std::optional<Network::Clock::time_point> release_at_;
  const Network::Clock::time_point begun_ = Network::Clock::now();
  bool abandoned_ = false;
};

}  // namespace gpucoll
