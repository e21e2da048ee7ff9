#include "tuning/cost.hpp"

namespace gpucoll {

double estimate(const Route& route, const Situation& situation, std::span<const RankWork> works) {
  const Hops hops = count_hops(route.algorithm, situation.pattern, *situation.cluster);
  double worst = 0;
  for (const RankWork& work : works) {
    double time = 0;
    for (const auto& [load, steps] : work.loads) {
      time += steps * (1.0 * ceil_div(ceil_div(load.bytes, route.chunk_bytes), route.channels) *
                       (1 + route.chunk_bytes * (load.in.data() + load.out.data()) / 6e4));
    }
    worst = std::max(worst, time);
  }
  if (situation.hardware.time_sliced && !route.delegated) worst += 4500;
  return 12 + worst + hops.local + 10 * hops.remote + (route.protocol == Protocol::simple ? 3 : 0);
}

}  // namespace gpucoll
