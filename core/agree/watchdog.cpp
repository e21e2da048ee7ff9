#include "core/agree/watchdog.hpp"

#include <fmt/ranges.h>

#include "core/agree/errors.hpp"
#include "core/agree/last_calls.hpp"

namespace gpucoll {
namespace {

/// Returns a rank whose links are poisoned, or -1.
int find_poisoned(const Team& team, const NodeMap* node_map) {
  for (int index = 0; node_map != nullptr && index < std::ssize(team.locals()); ++index) {
    const PeerInfo* peer = node_map->peer_info(index);
    if (peer != nullptr && peer->poisoned) return team.locals()[index];
  }
  return -1;
}

std::string last_call_of(const Team& team, int index) {
  if (team.shm(index).loads_kernels)
    return "is loading gpucoll's kernels, and for that CUDA waits until its running kernels end";
  const LastCall last = team.shm(index).last_call.load(std::memory_order_relaxed);
  if (last.team == 0) return "has called no collective";
  return fmt::format("last called {} on {} communicator", last.kind.name(),
                     last.team == static_cast<uint32_t>(team.key()) ? "this" : "another");
}

/// Of the ranks that have reached the call, the first on each node reports a stall.
bool reports_stall(const Team& team, const Absentees& absent) {
  const auto is_earlier = [&](int index) { return index < team.index(); };
  return std::ranges::count_if(absent.indices, is_earlier) == team.index();
}

}  // namespace

std::string describe_stall(const std::string& call, const Team& team, double seconds,
                           const Absentees& absent, const char* otherwise) {
  const Process& process = team.process();
  std::vector<std::string> names;
  for (const int index : absent.indices) {
    names.push_back(fmt::format("rank {} on {}, which {}", team.locals()[index], process.job.host,
                                last_call_of(team, index)));
  }
  for (const int node : absent.nodes) {
    names.push_back(fmt::format("the node of rank {} (the job's {})", team.cluster().leader(node),
                                process.network()->name_of(team.leader_ids()[node])));
  }
  if (names.empty()) names.emplace_back(otherwise);
  return fmt::format("{} on {} ranks{} has waited {:g} s for {}", call, team.size(), team.label(),
                     seconds, fmt::join(names, "; "));
}

bool Watchdog::interval_has_passed() {
  constexpr std::chrono::milliseconds kInterval(100);
  const Clock::time_point now = Clock::now();
  if (begun_ == Clock::time_point()) begun_ = inspected_ = now;
  if (now - inspected_ < kInterval) return false;
  inspected_ = now;
  return true;
}

void Watchdog::inspect(const Absentees& absent) {
  // A peer publishes its error before it poisons its links. If that error is about this very call,
  // this order of checks finds it, and it says more than the poisoned links do.
  const int poisoned = find_poisoned(team_, node_map_);
  check_peers(team_, call_);
  if (poisoned >= 0) {
    throw Error(Error::Kind::remote,
                "another call has failed on rank {}, and has left the links to it unusable",
                poisoned);
  }

  const auto has_waited = [&](double seconds) {
    return seconds > 0 && inspected_ - begun_ >= std::chrono::duration<double>(seconds);
  };
  const auto report = [&](double seconds) {
    return describe_stall(
        signature_ != nullptr ? signature_->describe() : "a set-up for stream calls", team_,
        seconds, absent, "a rank that has made the call. It may be stopped, or its GPU busy");
  };
  const gpucoll_settings& settings = team_.process().settings;
  if (has_waited(settings.timeout)) throw Timeout(report(settings.timeout));
  if (has_waited(settings.warn_after) && !std::exchange(warned_, true) &&
      reports_stall(team_, absent)) {
    team_.process().log.print("{}", report(settings.warn_after));
    print_last_calls(team_, Occasion::stall);
  }
}

std::shared_ptr<void> watch_stock_call(Team& team, const Sequence& sequence,
                                       const Signature& signature) {
  Process& process = team.process();
  const std::chrono::duration<double> delay(process.settings.warn_after);
  const std::lock_guard lock(process.mutex);
  if (delay.count() == 0 || team.size() == 1 || !team.try_connect()) return nullptr;
  return process.periodic_checks.add(
      [&team, signature, delay, call_id = team.call_id(sequence.index, sequence.issued - 1),
       begun = std::chrono::steady_clock::now(), done = false]() mutable {
        if (std::chrono::steady_clock::now() - begun < delay || std::exchange(done, true)) return;
        Absentees absent;
        for (int index = 0; index < std::ssize(team.locals()); ++index) {
          if (!team.has_announced(index, call_id)) absent.indices.push_back(index);
        }
        if (!reports_stall(team, absent)) return;
        team.process().log.print("staged {}",
                                 describe_stall(signature.describe(), team, delay.count(), absent,
                                                "another node, or a rank that has made the call"));
        print_last_calls(team, Occasion::stall);
      });
}

}  // namespace gpucoll
