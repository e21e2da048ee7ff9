#include "core/agree/internode_vote.hpp"

#include <algorithm>

namespace gpucoll {

void BallotBox::collect() {
  const auto has_failed = [&](uint64_t call) {
    return Board::find_notice(board_.own(), call) != nullptr;
  };
  for (const Network::Message& message : network.take_messages()) {
    Reader reader(message.body);
    if (!message.alarming) {
      letters.emplace_back(reader.value<Letter>()).sender = message.sender;
    } else if (const auto notice = reader.value<Notice>(); !has_failed(notice.call)) {
      board_.pin(notice);
    }
  }
  letters.remove_if([&](Letter letter) {
    if (open.contains(letter.tag)) return false;
    if (!letter.ballot || has_failed(letter.tag)) return true;
    if (!letter.turn || !board_.has_announced(*letter.turn)) return false;
    letter.ballot.reset();
    network.tell(letter.sender, std::as_bytes(std::span(&letter, 1)));
    return true;
  });
}

bool BallotBox::may_owe_refusal() const {
  return std::ranges::any_of(letters, [](const Letter& letter) {
    return letter.turn && letter.turn->number != Turn::kNever;
  });
}

Referendum::Referendum(BallotBox& box, std::span<const uint64_t> leaders, int node, uint64_t tag,
                       std::optional<Turn> turn)
    : box_(box), leaders_(leaders), node_(node), tag_(tag), turn_(turn) {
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

std::optional<Ballot> Referendum::count(const Ballot& own) {
  if (sent_ == 0) sum_ = own;
  for (; received_ < rounds_.size(); ++received_) {
    if (sent_ == received_) send(rounds_[sent_++]);
    box_.collect();
    const auto refuses = [&](const BallotBox::Letter& letter) {
      return letter.tag == tag_ && !letter.ballot;
    };
    if (std::ranges::any_of(box_.letters, refuses)) return Ballot{Verdict::refused};
    if (!receive(rounds_[received_])) return std::nullopt;
  }
  ++attempt_;
  sent_ = received_ = 0;
  return sum_;
}

void Referendum::send(const Round& round) {
  const BallotBox::Letter letter{tag_, turn_, attempt_, round.number, sum_, 0};
  for (const int node : round.nodes) {
    if (node != node_) box_.network.tell(leaders_[node], std::as_bytes(std::span(&letter, 1)));
  }
}

/// All nodes of a round add in the same order, and so come to the same sum.
bool Referendum::receive(const Round& round) {
  const auto of_round = [&](const BallotBox::Letter& letter) {
    return letter.tag == tag_ && letter.attempt == attempt_ && letter.round == round.number;
  };
  std::optional<Ballot> sum;
  awaited_.clear();
  for (const int node : round.nodes) {
    const auto letter = std::ranges::find_if(box_.letters, [&](const BallotBox::Letter& one) {
      return of_round(one) && one.sender == leaders_[node];
    });
    if (node != node_ && letter == box_.letters.end()) {
      box_.network.check(leaders_[node], Network::is_overdue(begun_));
      awaited_.push_back(node);
    } else if (round.only < 0 || node == round.only) {
      const Ballot ballot = node == node_ ? sum_ : letter->ballot.value_or(Ballot{});
      sum ? sum->include(ballot) : void(sum = ballot);
    }
  }
  if (!awaited_.empty() || !sum) return false;
  sum_ = *sum;
  box_.letters.remove_if(of_round);
  return true;
}

}  // namespace gpucoll
