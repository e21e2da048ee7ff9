#include "core/context/survey.hpp"

#include <set>

namespace gpucoll {
namespace {

/// Answers go under a topic that the question names.
constexpr uint64_t kQuestionTopic = 0;

Bytes read_profile(const ProfileTable& table, uint64_t most_events) {
  const ProfileTable::Header header = table.header;
  Writer events;
  const auto count = std::min<uint64_t>({header.events, most_events, ProfileTable::kEvents});
  for (uint64_t i = header.events - count; i < header.events; ++i)
    events.value(table.events[i % ProfileTable::kEvents]);
  const std::span totals(table.totals, published(table.totals_count, ProfileTable::kTotals));
  return Writer().value(header).field(std::as_bytes(totals)).field(events.bytes).bytes;
}

Bytes read_segment(ShmSegment& shm, const Question& question) {
  switch (question.kind) {
    case Question::Kind::claim: return Writer().value(claim(shm, question.subject)).bytes;
    case Question::Kind::last_calls: {
      const std::vector calls = last_calls_of(shm, question.subject);
      return Writer().field(std::as_bytes(std::span(calls))).bytes;
    }
    case Question::Kind::is_closed: return Writer().value(shm.profile.closed.load()).bytes;
    case Question::Kind::profile: return read_profile(shm.profile, question.subject);
    default: return Writer().value(shm.profile.released.exchange(true)).bytes;
  }
}

/// `ShmControl::attach` would tell the segment's owner that the job uses device buffers.
Bytes answer_for(const Process& process, const ShmAddress& address, const Question& question) try {
  const ShmControl& control = process.control();
  if (address.nonce == control.address().nonce) return read_segment(control.own(), question);
  const Segment segment = Segment::attach(address.segment, sizeof(ShmSegment));
  auto& shm = *reinterpret_cast<ShmSegment*>(segment.memory.get());
  return shm.nonce == address.nonce ? read_segment(shm, question) : Bytes();
} catch (const Error&) {
  return {};
}

/// The other nodes that a survey asks.
class Respondents {
 public:
  Respondents(const Process& process, std::vector<Bytes>& answers)
      : process_(process),
        answers_(answers),
        topic_(mix(process.control().address().nonce, steady_ns())) {}

  /// Asks one of a node's `members` to answer for all. Each `attempt` takes another.
  void ask(std::span<const Address* const> ranks, const std::vector<int>& members,
           const Question& question, size_t attempt) {
    if (process_.network() == nullptr || attempt >= members.size()) return;
    const Address& respondent = *ranks[members[attempt]];
    if (!respondent.on_network || answered_.contains(members[0])) return;
    Writer note;
    note.value(topic_).value(question).value(members.size());
    for (const int rank : members) note.value(ranks[rank]->shm);
    const uint64_t peer = respondent.shm.nonce;
    try {
      process_.network()->send_note(peer, kQuestionTopic, note.bytes);
      awaited_[peer] = members;
    } catch (const Error&) {
      // The node cannot be reached, so its answers stay empty.
    }
  }

  [[nodiscard]] bool awaits_any() const { return !awaited_.empty(); }

  /// Returns whether a node has answered, or has been found to be unreachable.
  bool collect() {
    Network& network = *process_.network();
    const size_t before = awaited_.size();
    for (const Network::Note& note : network.take_notes(topic_)) {
      const auto node = awaited_.extract(note.sender);
      if (!node) continue;
      answered_.insert(node.mapped()[0]);
      Reader reader(note.body);
      for (const int rank : node.mapped()) {
        const std::span answer = reader.field();
        answers_[rank].assign(answer.begin(), answer.end());
      }
    }
    std::erase_if(awaited_, [&](const auto& node) {
      return answered_.contains(node.second[0]) || network.has_lost(node.first);
    });
    return awaited_.size() < before;
  }

 private:
  const Process& process_;
  std::vector<Bytes>& answers_;
  const uint64_t topic_;
  std::map<uint64_t, std::vector<int>> awaited_;  ///< the ranks that each respondent answers for
  std::set<int> answered_;                        ///< the first rank of each node that has answered
};

}  // namespace

std::vector<Bytes> survey(const Process& process, std::span<const Address* const> ranks,
                          const Question& question, std::chrono::milliseconds patience) {
  std::vector<Bytes> answers(ranks.size());
  std::map<uint64_t, std::vector<int>> other_nodes;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (ranks[rank] == nullptr || !ranks[rank]->has_backend) continue;
    const ShmAddress& address = ranks[rank]->shm;
    if (address.host == process.control().address().host) {
      answers[rank] = answer_for(process, address, question);
    } else {
      other_nodes[address.host].push_back(rank);
    }
  }
  Respondents respondents(process, answers);
  const auto has_news = [&] { return respondents.collect(); };
  // A node's first rank may be the very one that is stopped or dead, so its second is asked next.
  for (const size_t attempt : {0, 1}) {
    for (const auto& [host, members] : other_nodes)
      respondents.ask(ranks, members, question, attempt);
    while (respondents.awaits_any() && answer_surveys_until(process, has_news, patience)) {
    }
  }
  return answers;
}

void answer_surveys(const Process& process) {
  if (process.network() == nullptr) return;
  for (const Network::Note& note : process.network()->take_notes(kQuestionTopic)) {
    Reader reader(note.body);
    const auto topic = reader.value<uint64_t>();
    const auto question = reader.value<Question>();
    Writer answers;
    for (auto left = reader.value<size_t>(); left > 0; --left)
      answers.field(answer_for(process, reader.value<ShmAddress>(), question));
    process.network()->send_note(note.sender, topic, answers.bytes);
  }
}

bool answer_surveys_until(const Process& process, const std::function<bool()>& done,
                          std::chrono::milliseconds patience) {
  // A long answer moves only while both ends poll, so a thread naps only if it has none to send.
  constexpr std::chrono::microseconds kNap(100);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    answer_surveys(process);
    if (process.network() == nullptr || !process.network()->is_sending())
      std::this_thread::sleep_for(kNap);
  }
  return true;
}

bool claim(ShmSegment& shm, uint64_t subject) {
  constexpr uint32_t kHoldSeconds = 5;
  const auto now = static_cast<uint32_t>(steady_ns() / std::nano::den);
  const uint64_t name = subject >> 32;
  std::atomic<uint64_t>& slot = shm.claims[name % std::size(shm.claims)];
  uint64_t held = slot;
  do {
    if (held >> 32 == name && static_cast<uint32_t>(held) + kHoldSeconds > now) return false;
  } while (!slot.compare_exchange_weak(held, name << 32 | now));
  return true;
}

std::vector<RecordedCall> last_calls_of(const ShmSegment& shm, uint64_t team) {
  using State = RecordedCall::State;
  std::vector<RecordedCall> calls;
  const auto add = [&](const auto& ring, std::optional<uint64_t> index) {
    if (const std::optional call = index ? ring.read(*index) : std::nullopt) calls.push_back(*call);
  };
  const auto is_started = [](const RecordedCall& call) { return call.state == State::started; };
  const auto is_over = [](const RecordedCall& call) { return call.state >= State::finished; };
  const auto& [mpi_calls, stream_calls] = shm.record;
  add(mpi_calls, mpi_calls.find_last(is_started));
  add(mpi_calls, mpi_calls.find_last(is_over));

  // A stream call that has finished keeps the state `queued` unless it was the last to do so. That
  // state therefore means something only in a team's very last call.
  const auto is_ours = [&](const RecordedCall& call) { return call.team == team; };
  const std::optional last = stream_calls.find_last(is_ours);
  if (const std::optional call = last ? stream_calls.read(*last) : std::nullopt;
      call && call->state < State::started)
    calls.push_back(*call);
  add(stream_calls, stream_calls.find_last(is_started));
  add(stream_calls, stream_calls.find_last(
                        [&](const RecordedCall& call) { return is_ours(call) && is_over(call); }));
  return calls;
}

}  // namespace gpucoll
