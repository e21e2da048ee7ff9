#include "core/agree/last_calls.hpp"

#include <fmt/ranges.h>

#include <numeric>

#include "core/context/survey.hpp"
#include "util/rank_list.hpp"

namespace gpucoll {
namespace {

std::string describe_standing(const Bytes& answer, uint64_t team) {
  constexpr std::array kVerbs = {"captured", "queued", "started", "finished", "failed in"};
  if (answer.empty()) return "no answer";
  std::vector<std::string> parts;
  for (const RecordedCall& call : array_in<RecordedCall>(Reader(answer).field())) {
    parts.push_back(
        fmt::format("{} {} ({}{})", kVerbs.at(static_cast<int>(call.state)), describe_call(call),
                    call.number > 0 ? fmt::format("call {}", call.number) : "in a graph",
                    call.team == team ? "" : " of another communicator"));
  }
  return parts.empty() ? "no call" : fmt::format("{}", fmt::join(parts, "; "));
}

/// Returns whether this rank is to ask all nodes, or nothing if another rank will print. A node
/// that cannot reach the team's first rank prints only its own calls.
std::optional<bool> elect(const Team& team, Occasion occasion) {
  using namespace std::chrono_literals;
  const uint64_t subject = mix(team.incarnation(), static_cast<int>(occasion));
  if (!claim(team.shm(0), subject)) return std::nullopt;
  if (!team.spans_nodes() || occasion == Occasion::error) return false;
  const Bytes granted =
      survey(team.process(), team.addresses().first(1), {Question::Kind::claim, ~subject}, 1s)[0];
  if (granted.empty()) return false;
  return Reader(granted).value<bool>() ? std::optional(true) : std::nullopt;
}

}  // namespace

std::string describe_call(const RecordedCall& call) {
  const CallKind& kind = call.kind;
  std::string text = kind.name();
  if (kind.part != CallKind::Part::collective) {
    text += fmt::format(" of {} bytes {} rank {}", call.signature.bytes,
                        kind.part == CallKind::Part::send ? "to" : "from", call.signature.root);
  } else if (call.signature.collective == kind.collective) {
    text += call.signature.describe().substr(name_of(kind.collective, GPUCOLL_BLOCKING).size());
  }
  if (kind.on_host) text += " on host buffers";
  return call.group > 1 ? fmt::format("{}, in a group of {}", text, call.group) : text;
}

std::vector<std::string> describe_last_calls(std::span<const int> ranks,
                                             std::span<const Bytes> answers, uint64_t team) {
  constexpr size_t kMaxSets = 8;
  using Set = std::pair<std::string, std::vector<int>>;
  std::map<std::string, std::vector<int>> by_standing;
  for (size_t i = 0; i < ranks.size(); ++i)
    by_standing[describe_standing(answers[i], team)].push_back(ranks[i]);
  std::vector<Set> sets(by_standing.begin(), by_standing.end());
  std::ranges::sort(sets, {},
                    [](const Set& set) { return std::pair(set.second.size(), set.second[0]); });
  // The ranks that differ from most others are the likely cause.
  std::vector<int> omitted;
  if (sets.size() > kMaxSets) {
    const auto first = sets.begin() + kMaxSets - 1;
    for (const Set& set : std::span(first, sets.end() - 1))
      omitted.insert(omitted.end(), set.second.begin(), set.second.end());
    sets.erase(first, sets.end() - 1);
  }
  std::ranges::sort(sets, {}, [](const Set& set) { return set.second[0]; });
  std::ranges::sort(omitted);
  if (!omitted.empty()) sets.emplace_back("in various other calls", omitted);
  std::vector<std::string> lines;
  for (const auto& [standing, members] : sets)
    lines.push_back(fmt::format("  {}: {}", describe_ranks(members), standing));
  return lines;
}

void print_last_calls(const Team& team, Occasion occasion) noexcept try {
  using namespace std::chrono_literals;
  const Process& process = team.process();
  if (team.addresses().size() < 2) return;
  const std::optional asks_all = elect(team, occasion);
  if (!asks_all) {
    // A failure may end the job, and each node's progress thread takes up to 100 ms to answer.
    if (occasion == Occasion::timeout && team.spans_nodes())
      answer_surveys_until(
          process, [] { return false; }, 300ms);
    return;
  }
  std::vector<int> ranks(team.locals().begin(), team.locals().end());
  if (*asks_all) {
    ranks.resize(team.size());
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  std::vector<const Address*> addresses;
  for (const int rank : ranks) addresses.push_back(team.addresses()[rank]);
  const std::vector answers =
      survey(process, addresses, {Question::Kind::last_calls, team.incarnation()}, 1s);
  process.log.print("the last calls of {}{}:", describe_ranks(ranks), team.label());
  for (const std::string& line : describe_last_calls(ranks, answers, team.incarnation()))
    process.log.print("{}", line);
} catch (const std::exception&) {
  // The stall or the error has its own message, which matters more.
}

}  // namespace gpucoll
