// Recursive doubling: in each of log2 N rounds, pairs of nodes exchange and reduce their partial
// sums. With the fewest hops it wins for small Allreduces. On two nodes it also sends the least.

#include "core/algorithms/doubling.hpp"

#include <numeric>

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {
namespace {

/// How many ranks' inputs `place` has summed once it has exchanged within a group of `met` places.
int weight_of(const Task& task, int place, int met) {
  if (task.size <= Doubling::kMaxInOneRound) return task.weight(place);
  const auto core = static_cast<int>(std::bit_floor(static_cast<unsigned>(task.size)));
  const int first = place - place % met;
  const int guests = std::clamp(task.size - core - first, 0, met);
  return task.weight(met, [&](int i) { return first + i; }) +
         task.weight(guests, [&](int i) { return core + first + i; });
}

}  // namespace

Doubling::Doubling(int place, int size) {
  if (size <= kMaxInOneRound) {
    std::vector<int>& all = rounds.emplace_back(size);
    std::iota(all.begin(), all.end(), 0);
    return;
  }
  const auto core = static_cast<int>(std::bit_floor(static_cast<unsigned>(size)));
  if (place >= core) {
    host = place - core;
    return;
  }
  if (place + core < size) guest = place + core;
  for (int bit = 1; bit < core; bit *= 2) rounds.push_back({place & ~bit, place | bit});
}

int Doubling::count_hops(int size) {
  if (size <= kMaxInOneRound) return size > 1 ? 1 : 0;
  return ceil_log2(size) + (std::has_single_bit<unsigned>(size) ? 0 : 1);
}

void build_doubling(const Task& task, Plan& plan) {
  // Each round runs this many chunks behind the one before, which keeps the link busy.
  constexpr int kLag = 2;
  const Doubling doubling(task.rank, task.size);
  const Operand partial = Operand::scratch(task.rank, task.output().offset);
  plan.step(task.bytes()).from(task.input());
  if (doubling.host >= 0) {
    const int rounds = std::bit_width(static_cast<unsigned>(task.size)) - 1;
    plan.to(Operand::fifo(doubling.host)).step(task.bytes(), kLag * rounds);
    plan.from(Operand::fifo(doubling.host));
  }
  if (doubling.guest >= 0)
    plan.from(Operand::fifo(doubling.guest).holding(task.weight(doubling.guest)));
  int lag = 0;
  int met = 1;
  for (const std::vector<int>& round : doubling.rounds) {
    for (const int peer : round) plan.to(peer == task.rank ? partial : Operand::fifo(peer));
    plan.step(task.bytes(), lag += kLag);
    for (const int peer : round) {
      plan.from(
          (peer == task.rank ? partial : Operand::fifo(peer)).holding(weight_of(task, peer, met)));
    }
    met *= 2;
  }
  if (doubling.guest >= 0) plan.to(Operand::fifo(doubling.guest));
  plan.to(task.output());
}

}  // namespace gpucoll
