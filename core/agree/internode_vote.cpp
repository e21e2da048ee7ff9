#include "core/agree/internode_vote.hpp"

#include <algorithm>

namespace gpucoll {

void VoteInbox::collect() {
  const auto has_failed = [&](uint64_t call) {
    return ShmControl::find_error_record(control_.own(), call) != nullptr;
  };
  for (const Network::Message& message : network.take_messages()) {
    Reader reader(message.body);
    if (!message.alarming) {
      packets.emplace_back(reader.value<Packet>()).sender = message.sender;
    } else if (const auto error_record = reader.value<ErrorRecord>();
               !has_failed(error_record.call)) {
      control_.pin(error_record);
    }
  }
  packets.remove_if([&](Packet packet) {
    if (open.contains(packet.tag)) return false;
    if (!packet.summary || has_failed(packet.tag)) return true;
    if (!packet.call_id || !control_.has_announced(*packet.call_id)) return false;
    packet.summary.reset();
    network.tell(packet.sender, std::as_bytes(std::span(&packet, 1)));
    return true;
  });
}

bool VoteInbox::may_owe_refusal() const {
  return std::ranges::any_of(packets, [](const Packet& packet) {
    return packet.call_id && packet.call_id->number != CallId::kNever;
  });
}

InternodeVote::InternodeVote(VoteInbox& box, std::span<const uint64_t> leaders, int node,
                             uint64_t tag, std::optional<CallId> call_id)
    : box_(box), leaders_(leaders), node_(node), tag_(tag), call_id_(call_id) {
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
  box.open.insert(tag);
}

std::optional<Vote> InternodeVote::count(const Vote& own) {
  if (sent_ == 0) sum_ = own;
  for (; received_ < rounds_.size(); ++received_) {
    if (sent_ == received_) send(rounds_[sent_++]);
    box_.collect();
    const auto refuses = [&](const VoteInbox::Packet& packet) {
      return packet.tag == tag_ && !packet.summary;
    };
    if (std::ranges::any_of(box_.packets, refuses)) return Vote{Status::refused};
    if (!receive(rounds_[received_])) return std::nullopt;
  }
  ++attempt_;
  sent_ = received_ = 0;
  return sum_;
}

void InternodeVote::send(const Round& round) {
  const VoteInbox::Packet packet{tag_, call_id_, attempt_, round.number, sum_, 0};
  for (const int node : round.nodes) {
    if (node != node_) box_.network.tell(leaders_[node], std::as_bytes(std::span(&packet, 1)));
  }
}

/// All nodes of a round add in the same order, and so come to the same sum.
bool InternodeVote::receive(const Round& round) {
  const auto of_round = [&](const VoteInbox::Packet& packet) {
    return packet.tag == tag_ && packet.attempt == attempt_ && packet.round == round.number;
  };
  std::optional<Vote> sum;
  awaited_.clear();
  for (const int node : round.nodes) {
    const auto packet = std::ranges::find_if(box_.packets, [&](const VoteInbox::Packet& one) {
      return of_round(one) && one.sender == leaders_[node];
    });
    if (node != node_ && packet == box_.packets.end()) {
      box_.network.check(leaders_[node], Network::is_overdue(begun_));
      awaited_.push_back(node);
    } else if (round.only < 0 || node == round.only) {
      const Vote summary = node == node_ ? sum_ : packet->summary.value_or(Vote{});
      sum ? sum->include(summary) : void(sum = summary);
    }
  }
  if (!awaited_.empty() || !sum) return false;
  sum_ = *sum;
  box_.packets.remove_if(of_round);
  return true;
}

}  // namespace gpucoll
