#include "core/agree/internode_vote.hpp"

#include <algorithm>

namespace gpucoll {

InternodeVote::InternodeVote(VoteInbox& inbox, std::span<const uint64_t> leaders, int node,
                             uint64_t tag, std::optional<CallId> call_id)
    : inbox_(inbox), leaders_(leaders), node_(node), tag_(tag), call_id_(call_id) {
  // A node beyond the largest power of two pairs with another before and after the main rounds.
  constexpr int kArrival = -1;
  constexpr int kDeparture = -2;
  Doubling doubling(node, static_cast<int>(leaders.size()));
  const bool hosts = doubling.guest >= 0;
  const bool visits = doubling.host >= 0;
  const std::vector pair = {hosts ? node : doubling.host, hosts ? doubling.guest : node};
  if (hosts || visits) rounds_.push_back({kArrival, pair});
  for (int number = 0; number < std::ssize(doubling.rounds); ++number) {
    rounds_.push_back({number, std::move(doubling.rounds[number])});
  }
  if (hosts || visits) rounds_.push_back({kDeparture, pair, pair[0]});
  inbox.open.insert(tag);
}

std::optional<Vote> InternodeVote::count(const Vote& own) {
  if (sent_ == 0) sum_ = own;
  for (; received_ < rounds_.size(); ++received_) {
    if (sent_ == received_) send(rounds_[sent_++]);
    inbox_.collect();
    const auto refuses = [&](const VoteInbox::Packet& packet) {
      return packet.tag == tag_ && !packet.vote;
    };
    if (std::ranges::any_of(inbox_.packets, refuses)) return Vote{Status::refused};
    if (!receive(rounds_[received_])) return std::nullopt;
  }
  ++attempt_;
  sent_ = received_ = 0;
  return sum_;
}

void InternodeVote::send(const Round& round) {
  const VoteInbox::Packet packet{tag_, call_id_, attempt_, round.number, sum_, 0};
  for (const int node : round.nodes) {
    if (node != node_)
      inbox_.network.send_message(leaders_[node], std::as_bytes(std::span(&packet, 1)));
  }
}

/// All nodes of a round combine the votes in the same order, and so get the same result.
bool InternodeVote::receive(const Round& round) {
  const auto of_round = [&](const VoteInbox::Packet& packet) {
    return packet.tag == tag_ && packet.attempt == attempt_ && packet.round == round.number;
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
      const Vote vote = node == node_ ? sum_ : packet->vote.value_or(Vote{});
      sum ? sum->include(vote) : void(sum = vote);
    }
  }
  if (!awaited_.empty() || !sum) return false;
  sum_ = *sum;
  inbox_.packets.remove_if(of_round);
  return true;
}

}  // namespace gpucoll
