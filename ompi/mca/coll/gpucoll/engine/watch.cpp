#include "engine/watch.hpp"

#include "engine/log.hpp"
#include "engine/notices.hpp"

namespace gpucoll {
namespace {

/// A rank whose links are out of step, or -1.
int find_spoiler(const Team& team, const Roster* roster) {
  for (int index = 0; roster != nullptr && index < std::ssize(team.locals()); ++index) {
    const Card* card = roster->card(index);
    if (card != nullptr && card->broken) return team.locals()[index];
  }
  return -1;
}

std::string last_call_of(const Team& team, int index) {
  const LastCall last = team.page(index).last_call.load(std::memory_order_relaxed);
  if (last.team == 0) return "has called no collective";
  return text("last called ",
              name_of(static_cast<gpucoll_collective>(last.collective),
                      static_cast<gpucoll_form>(last.form)),
              last.team == static_cast<uint32_t>(team.key()) ? " on this communicator"
                                                             : " on another communicator");
}

std::string awaited(const Process& process, const Team& team, const Agreement* agreement) {
  std::string names;
  const auto add = [&](const auto&... parts) {
    names += text(names.empty() ? "" : "; ", parts...);
  };
  if (agreement != nullptr) {
    for (const int index : agreement->absent())
      add("rank ", team.locals()[index], " on ", process.job.host, ", which ",
          last_call_of(team, index));
    for (const int node : agreement->awaited_nodes())
      add("the node of rank ", team.cluster().leader(node), " (the job's ",
          process.network->name_of(team.leader_ids()[node]), ')');
  }
  return !names.empty() ? names
                        : "a rank that has made the call. It may be stopped, or its GPU busy";
}

/// The first rank that has come speaks for its node.
bool speaks(const Team& team, const Agreement* agreement) {
  const std::vector absent = agreement != nullptr ? agreement->absent() : std::vector<int>();
  return std::ranges::count_if(absent, [&](int index) { return index < team.index(); }) ==
         team.index();
}

}  // namespace

bool Watch::is_time() {
  constexpr std::chrono::milliseconds kInterval(100);
  const Clock::time_point now = Clock::now();
  if (begun_ == Clock::time_point()) begun_ = inspected_ = now;
  if (now - inspected_ < kInterval) return false;
  inspected_ = now;
  return true;
}

void Watch::inspect(const Process& process, Team& team, const Scene& scene) {
  // If it was this call that failed there, its notice came first, and says more.
  const int spoiler = find_spoiler(team, scene.roster);
  check_peers(process, team, scene.tag);
  if (spoiler >= 0) {
    throw Error(Error::Kind::remote, "another call has failed on rank ", spoiler,
                ", and has spoiled the links to it");
  }
  const auto has_waited = [&](int seconds) {
    return seconds > 0 && inspected_ - begun_ >= std::chrono::seconds(seconds);
  };
  const auto report = [&](int seconds) {
    return text(scene.call, " on ", team.size(), " ranks", team.label(), " has waited ", seconds,
                " s for ", awaited(process, team, scene.agreement));
  };
  const gpucoll_settings& settings = process.settings;
  if (has_waited(settings.timeout))
    throw Error(Error::Kind::system, "timeout: ", report(settings.timeout));
  if (has_waited(settings.warn_after) && !std::exchange(warned_, true) &&
      speaks(team, scene.agreement))
    say(report(settings.warn_after));
}

}  // namespace gpucoll
