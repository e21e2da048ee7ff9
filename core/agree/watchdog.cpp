#include "core/agree/watchdog.hpp"

#include "core/agree/errors.hpp"
#include "util/log.hpp"

namespace gpucoll {
namespace {

/// A rank whose links are out of step, or -1.
int find_poisoned(const Team& team, const NodeMap* node_map) {
  for (int index = 0; node_map != nullptr && index < std::ssize(team.locals()); ++index) {
    const PeerInfo* peer_info = node_map->peer_info(index);
    if (peer_info != nullptr && peer_info->broken) return team.locals()[index];
  }
  return -1;
}

std::string last_call_of(const Team& team, int index) {
  if (team.shm(index).loads_kernels)
    return "is loading gpucoll's kernels, and for that CUDA waits until its running kernels end";
  const LastCall last = team.shm(index).last_call.load(std::memory_order_relaxed);
  if (last.team == 0) return "has called no collective";
  return fmt::format("last called {}{}",
                     name_of(static_cast<gpucoll_collective>(last.collective),
                             static_cast<gpucoll_form>(last.form)),
                     last.team == static_cast<uint32_t>(team.key()) ? " on this communicator"
                                                                    : " on another communicator");
}

/// Those that a call waits for: ranks of this node by their index, and other nodes.
struct Absentees {
  std::vector<int> indices{};
  std::vector<int> nodes{};

  [[nodiscard]] std::string describe(const Process& process, const Team& team) const {
    std::string names;
    const auto add = [&](const std::string& name) { names += (names.empty() ? "" : "; ") + name; };
    for (const int index : indices)
      add(fmt::format("rank {} on {}, which {}", team.locals()[index], process.job.host,
                      last_call_of(team, index)));
    for (const int node : nodes)
      add(fmt::format("the node of rank {} (the job's {})", team.cluster().leader(node),
                      process.network->name_of(team.leader_ids()[node])));
    return names;
  }

  /// The first rank that has come speaks for its node.
  [[nodiscard]] bool leave_word_to(int index) const {
    return std::ranges::count_if(indices, [&](int absent) { return absent < index; }) == index;
  }
};

std::string stall(const std::string& call, const Team& team, double seconds,
                  const std::string& whom) {
  return fmt::format("{} on {} ranks{} has waited {} s for {}", call, team.size(), team.label(),
                     seconds, whom);
}

}  // namespace

std::shared_ptr<void> watch_stock_call(Process& process, Team& team, const Sequence& sequence,
                                       const Signature& signature) {
  const std::chrono::duration<double> delay(process.settings.warn_after);
  const std::lock_guard lock(process.mutex);
  if (delay.count() == 0 || team.size() == 1 || !team.reach()) return nullptr;
  return process.periodic_checks.descriptor(
      [&process, &team, signature, delay,
       call_id = team.call_id(sequence.index, sequence.issued - 1),
       begun = std::chrono::steady_clock::now(), said = false]() mutable {
        if (std::chrono::steady_clock::now() - begun < delay || std::exchange(said, true)) return;
        Absentees absent;
        for (int index = 0; index < std::ssize(team.locals()); ++index) {
          if (!team.has_announced(index, call_id)) absent.indices.push_back(index);
        }
        if (!absent.leave_word_to(team.index())) return;
        const std::string whom = absent.describe(process, team);
        say("{}", stall("staged " + signature.describe(), team, delay.count(),
                        !whom.empty() ? whom : "another node, or a rank that has made the call"));
      });
}

bool Watchdog::is_time() {
  constexpr std::chrono::milliseconds kInterval(100);
  const Clock::time_point now = Clock::now();
  if (begun_ == Clock::time_point()) begun_ = inspected_ = now;
  if (now - inspected_ < kInterval) return false;
  inspected_ = now;
  return true;
}

void Watchdog::inspect(const Process& process, Team& team, const Scene& scene) {
  // If it was this call that failed there, its error record came first, and says more.
  const int poisoned = find_poisoned(team, scene.node_map);
  check_peers(process, team, scene.tag);
  if (poisoned >= 0) {
    throw Error(Error::Kind::remote,
                "another call has failed on rank {}, and has spoiled the links to it", poisoned);
  }
  const auto has_waited = [&](double seconds) {
    return seconds > 0 && inspected_ - begun_ >= std::chrono::duration<double>(seconds);
  };
  const Agreement* agreement = scene.agreement;
  const Absentees absent = agreement != nullptr
                               ? Absentees{agreement->absent(), agreement->awaited_nodes()}
                               : Absentees{};
  const auto report = [&](double seconds) {
    const std::string whom = absent.describe(process, team);
    return stall(
        scene.call, team, seconds,
        !whom.empty() ? whom : "a rank that has made the call. It may be stopped, or its GPU busy");
  };
  const gpucoll_settings& settings = process.settings;
  if (has_waited(settings.timeout))
    throw Error(Error::Kind::system, "timeout: {}", report(settings.timeout));
  if (has_waited(settings.warn_after) && !std::exchange(warned_, true) &&
      absent.leave_word_to(team.index()))
    say("{}", report(settings.warn_after));
}

}  // namespace gpucoll
