#include "core/lower/legs.hpp"

#include <cstring>
#include <utility>

namespace gpucoll {

bool bind_legs(const Plan& plan, const Route& route, int rank, Addresses& addresses,
               Program& program) {
  Leg legs[kMaxLegs];
  std::fill_n(legs, route.legs, Leg{});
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
        legs[sources[0].rank].into = address(destination);
        continue;
      }
      if (destination.is_fifo()) {
        set(legs[destination.rank].sent_bytes, step);
        legs[destination.rank].from = address(sources[0]);
        continue;
      }
      // Several sources are ranks 0, 1, 2 and so on, so their legs lie side by side.
      legs[program.two_shots ? rank : sources[0].rank].into = address(destination);
      legs[sources[0].rank].reduces = step.sources;
      for (const Operand& source : sources) {
        set(legs[source.rank].received_bytes, step);
        if (source.is_fifo()) continue;
        legs[rank].sent_bytes = step.bytes;
        legs[rank].from = address(source);
      }
    }
  }
  if (!once) return false;

  for (int peer = 0; peer < route.legs; ++peer) {
    Leg& leg = legs[peer];
    if (peer != rank && leg.sent_bytes + leg.received_bytes > 0) {
      leg.link = addresses.link(peer, Protocol::ll);
    }
  }
  std::memcpy(static_cast<void*>(program.body), legs, route.legs * sizeof(Leg));
  program.legs = route.legs;
  program.rounds = route.laps;
  program.body_packs = ceil_div(route.legs * sizeof(Leg), sizeof(Pack));
  program.threads = route.legs * route.chunk_bytes / sizeof(Pack);
  return true;
}

}  // namespace gpucoll
