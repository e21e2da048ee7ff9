#include "core/lower/legs.hpp"

#include <cstring>
#include <utility>

namespace gpucoll {

bool bind_ll_direct(const Plan& plan, const Route& route, const Task& task, Addresses& addresses,
                    Program& program) {
  const int rank = task.rank;
  PeerWork direct_peers[kMaxDirectRanks];
  std::fill_n(direct_peers, task.size, PeerWork{});
  const auto address = [&](const Operand& operand) {
    return reinterpret_cast<std::byte*>(addresses.base(operand) + operand.offset);
  };
  bool once = true;
  const auto set = [&](uint32_t& bytes, const Step& step) {
    once = std::exchange(bytes, step.bytes) == 0 && once;
  };

  program.two_shots = route.algorithm == Algorithm::two_shot;
  for (const Step& step : plan.steps) {
    if (step.bytes == 0) continue;
    const std::span sources = plan.sources(step);
    for (const Operand& destination : plan.destinations(step)) {
      // The second shot's sizes are those of the first.
      if (program.two_shots && step.completes && destination.is_fifo()) continue;
      if (program.two_shots && !step.completes && !destination.is_fifo()) {
        direct_peers[sources[0].rank].into = address(destination);
        continue;
      }
      if (destination.is_fifo()) {
        set(direct_peers[destination.rank].sent_bytes, step);
        direct_peers[destination.rank].from = address(sources[0]);
        continue;
      }
      // Several sources are ranks 0, 1, 2 and so on, so their legs lie side by side.
      direct_peers[program.two_shots ? rank : sources[0].rank].into = address(destination);
      direct_peers[sources[0].rank].reduces = step.sources;
      for (const Operand& source : sources) {
        set(direct_peers[source.rank].received_bytes, step);
        if (source.is_fifo()) continue;
        direct_peers[rank].sent_bytes = step.bytes;
        direct_peers[rank].from = address(source);
      }
    }
  }
  if (!once) return false;

  for (int peer = 0; peer < task.size; ++peer) {
    PeerWork& work = direct_peers[peer];
    if (peer != rank && work.sent_bytes + work.received_bytes > 0) {
      work.link = addresses.link(peer, Protocol::ll);
    }
  }
  std::memcpy(static_cast<void*>(program.body), direct_peers, task.size * sizeof(PeerWork));
  program.kernel = KernelKind::ll_direct;
  program.steps = task.size;
  program.rounds = route.iterations;
  program.body_packs = ceil_div(task.size * sizeof(PeerWork), sizeof(Pack));
  program.threads = task.size * route.chunk_bytes / sizeof(Pack);
  return true;
}

}  // namespace gpucoll
