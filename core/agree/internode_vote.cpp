#include "core/agree/internode_vote.hpp"

#include <algorithm>

#include "core/algorithms/doubling.hpp"

namespace gpucoll {

InternodeVote::InternodeVote(Team& team, uint64_t tag, std::optional<CallId> call_id)
    : team_(team),
      inbox_(*team.process().vote_inbox()),
      subscription_(inbox_, tag),
      leaders_(team.leader_ids()),
      node_(team.node()),
      tag_(tag),
      call_id_(call_id) {
  inbox_.unvoted.insert(tag);
}

/// This is left to the first `count`, so that it does not delay the launch of a kernel.
void InternodeVote::list_rounds() {
  // A node beyond the largest power of two pairs with another before and after the main rounds.
  constexpr int kArrival = -1;
  constexpr int kDeparture = -2;
  Doubling doubling(node_, static_cast<int>(leaders_.size()));
  const bool hosts = doubling.guest >= 0;
  is_guest_ = doubling.host >= 0;
  const std::vector pair = {hosts ? node_ : doubling.host, hosts ? doubling.guest : node_};
  if (hosts || is_guest_) rounds_.push_back({kArrival, pair});
  for (int number = 0; number < std::ssize(doubling.rounds); ++number) {
    rounds_.push_back({number, std::move(doubling.rounds[number])});
  }
  if (hosts || is_guest_) rounds_.push_back({kDeparture, pair, pair[0]});
}

template <class Test>
bool InternodeVote::has_packet(Test test) const {
  return std::ranges::any_of(inbox_.packets, [&](const VoteInbox::Packet& packet) {
    return packet.tag == tag_ && test(packet);
  });
}

std::optional<Vote> InternodeVote::count(const Vote& own, MessageProxy* carrier) {
  if (rounds_.empty()) list_rounds();
  if (sent_ == 0) {
    sum_ = own;
    inbox_.unvoted.erase(tag_);
  }
  if (is_vetoed()) sum_.status = std::max(sum_.status, Status::again);
  for (; received_ < rounds_.size(); ++received_) {
    // A guest's second vote only invites a refusal, so it can go with the first.
    while (sent_ < (is_guest_ ? rounds_.size() : received_ + 1)) send(rounds_[sent_++], carrier);
    inbox_.collect();
    if (has_packet([](const auto& packet) { return packet.kind == Kind::refusal; }))
      return Vote{Status::refused};
    // A node that does not speculate sends no chunk before it has all votes.
    if (carrier != nullptr && has_packet([](const auto& packet) {
          return packet.kind == Kind::vote && !packet.vote.speculates;
        }))
      carrier->release_votes();
    if (!receive(rounds_[received_])) return std::nullopt;
  }
  // A guest takes its host's result, which cannot know of a veto by a rank that has failed.
  if (is_vetoed()) sum_.status = std::max(sum_.status, Status::again);
  ++attempt_;
  sent_ = received_ = 0;
  return sum_;
}

void InternodeVote::send(const Round& round, MessageProxy* carrier) {
  const VoteInbox::Header header{Kind::vote, tag_, call_id_, attempt_, round.number, sum_};
  const bool may_wait = carrier != nullptr && sum_.speculates && sum_.status == Status::ready;
  for (const int node : round.nodes) {
    if (node != node_ && !(may_wait && carrier->carry(leaders_[node], header)))
      send_alone(leaders_[node], header);
  }
}

void InternodeVote::send_alone(uint64_t peer, const VoteInbox::Header& header) {
  inbox_.send(peer, {&header, 1});
  team_.add(counter_vote_messages, 1);
}

/// All nodes of a round combine the votes in the same order, and so get the same result.
bool InternodeVote::receive(const Round& round) {
  const auto of_round = [&](const VoteInbox::Packet& packet) {
    return packet.kind == Kind::vote && packet.tag == tag_ && packet.attempt == attempt_ &&
           packet.number == round.number;
  };
  std::optional<Vote> sum;
  awaited_.clear();
  for (const int node : round.nodes) {
    const auto packet = std::ranges::find_if(inbox_.packets, [&](const VoteInbox::Packet& one) {
      return of_round(one) && one.sender == leaders_[node];
    });
    if (node != node_ && packet == inbox_.packets.end()) {
      inbox_.network.check(leaders_[node], Network::is_overdue(begun_));
      awaited_.push_back(node);
    } else if (round.only < 0 || node == round.only) {
      const Vote& vote = node == node_ ? sum_ : packet->vote;
      sum ? sum->include(vote) : void(sum = vote);
    }
  }
  if (!awaited_.empty() || !sum) return false;
  sum_ = *sum;
  inbox_.packets.remove_if(of_round);
  return true;
}

bool InternodeVote::is_vetoed() const {
  return attempt_ == 0 && (vetoes_ || has_packet([](const auto& packet) {
                             return packet.kind == Kind::veto || packet.kind == Kind::promise;
                           }));
}

/// A node that this one waits for has either not voted, or waits in an earlier round. So requests
/// that are passed on reach a node that has not voted, unless the missing votes are on their way.
bool InternodeVote::seek_veto(bool wanted) {
  const auto asks = [&](const VoteInbox::Packet& packet) {
    return packet.tag == tag_ && packet.kind == Kind::veto_request;
  };
  wanted = wanted || has_packet(asks);
  if (wanted && sent_ == 0) vetoes_ = true;
  if (is_vetoed()) {
    for (const VoteInbox::Packet& packet : inbox_.packets) {
      if (asks(packet)) send_alone(packet.sender, {Kind::veto, tag_, call_id_});
    }
    inbox_.packets.remove_if(asks);
    return true;
  }
  if (wanted && std::exchange(asked_, received_ + 1) <= received_) {
    for (const int node : awaited_)
      send_alone(leaders_[node], {Kind::veto_request, tag_, call_id_});
  }
  return false;
}

}  // namespace gpucoll
