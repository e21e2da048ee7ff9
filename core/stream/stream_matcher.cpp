#include "core/stream/stream_matcher.hpp"

#include "core/agree/last_calls.hpp"
#include "core/context/survey.hpp"

namespace gpucoll {
namespace {

/// A peer that launches graphs may never make the counterparts of the calls that are kept.
void keep_bounded(std::deque<RecordedCall>& calls, const RecordedCall& call) {
  constexpr size_t kMaxKept = 1U << 16;
  if (calls.size() == kMaxKept) calls.pop_front();
  calls.push_back(call);
}

}  // namespace

void StreamMatcher::add(RecordedCall& call) {
  using enum CallKind::Part;
  const CallKind::Part part = call.kind.part;
  const int peer = call.signature.root;
  call.number = ++(part == collective ? collectives_ : messages_[{peer, part}]);
  if (mismatch_) return;
  if (part == receive && peer != team_.rank()) expect({peer, send}, call);
  if (part == send && !is_local(peer)) outbox_[peer].push_back(call);
  if (part != collective) return;

  const std::span locals = team_.locals();
  const int index = team_.index();
  if (locals.size() > 1) expect({index > 0 ? locals[index - 1] : locals.back(), collective}, call);
  if (index > 0 || !team_.spans_nodes()) return;
  const Cluster& cluster = team_.cluster();
  const int nodes = cluster.nodes();
  expect({cluster.leader((team_.node() + nodes - 1) % nodes), collective}, call);
  outbox_[cluster.leader((team_.node() + 1) % nodes)].push_back(call);
}

/// A rank that makes calls very quickly reads its peer's record before that is overwritten.
void StreamMatcher::expect(const Key& key, const RecordedCall& call) {
  constexpr uint64_t kInterval = 256;
  Pairing& pairing = pairings_[key];
  keep_bounded(pairing.own, call);
  if (call.number % kInterval == 0) compare(key, pairing);
}

void StreamMatcher::compare() {
  if (team_.spans_nodes()) exchange_notes();
  for (auto& [key, pairing] : pairings_) compare(key, pairing);
}

void StreamMatcher::exchange_notes() {
  Network& network = *team_.process().network();
  for (const auto& [peer, calls] : std::exchange(outbox_, {})) {
    network.send_note(team_.network_id(peer), topic_,
                      Writer().value(team_.rank()).field(std::as_bytes(std::span(calls))).bytes);
  }
  for (const Network::Note& note : network.take_notes(topic_)) {
    Reader reader(note.body);
    const int peer = reader.value<int>();
    if (mismatch_ || peer < 0 || peer >= team_.size()) continue;
    for (const RecordedCall& call : array_in<RecordedCall>(reader.field()))
      keep_bounded(pairings_[{peer, call.kind.part}].theirs, call);
  }
}

void StreamMatcher::compare(const Key& key, Pairing& pairing) {
  const auto [peer, part] = key;
  auto& [own, theirs, cursor] = pairing;
  const bool is_collective = part == CallKind::Part::collective;
  if (own.empty() || mismatch_) return;
  if (is_local(peer)) {
    const auto& ring = team_.shm(team_.cluster().index_of(peer)).record.stream_calls;
    const uint64_t end = ring.end();
    for (cursor = std::max(cursor, ring.begin()); cursor < end; ++cursor) {
      const std::optional call = ring.read(cursor);
      if (!call) break;
      if (call->team == team_.incarnation() && call->kind.part == part && call->number > 0 &&
          (is_collective || call->signature.root == team_.rank()))
        keep_bounded(theirs, *call);
    }
  }

  while (!own.empty() && !theirs.empty()) {
    std::pair<int, RecordedCall> first{team_.rank(), own.front()};
    std::pair<int, RecordedCall> second{peer, theirs.front()};
    const RecordedCall& a = first.second;
    const RecordedCall& b = second.second;
    if (a.number <= b.number) own.pop_front();
    if (b.number <= a.number) theirs.pop_front();
    if (a.number != b.number ||
        (is_collective ? a.signature == b.signature : a.signature.bytes == b.signature.bytes))
      continue;
    if (second.first < first.first) std::swap(first, second);
    mismatch_ = {fmt::format("the ranks' stream calls do not match{}: in call {}, rank {} called "
                             "{}, and rank {} called {}",
                             team_.label(), a.number, first.first, describe_call(a), second.first,
                             describe_call(b)),
                 !a.follows_capture && !b.follows_capture};
    return;
  }
}

bool StreamMatcher::awaits_other_nodes() const {
  return !mismatch_ && std::ranges::any_of(pairings_, [&](const auto& pairing) {
    return !is_local(pairing.first.first) && !pairing.second.own.empty();
  });
}

}  // namespace gpucoll
