// Allreduce among nodes in the fewest hops. Two nodes also send the fewest bytes this way.

#include "algorithms/doubling.hpp"

#include <bit>
#include <numeric>

#include "algorithms/algorithms.hpp"

namespace gpucoll {

Doubling::Doubling(int place, int size) {
  if (size <= kMostInOneRound) {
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
  if (size <= kMostInOneRound) return size > 1 ? 1 : 0;
  const auto places = static_cast<unsigned>(size);
  return static_cast<int>(std::bit_width(places)) + (std::has_single_bit(places) ? -1 : 1);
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
  if (doubling.guest >= 0) plan.from(Operand::fifo(doubling.guest));
  int lag = 0;
  for (const std::vector<int>& round : doubling.rounds) {
    for (const int peer : round) plan.to(peer == task.rank ? partial : Operand::fifo(peer));
    plan.step(task.bytes(), lag += kLag);
    for (const int peer : round) plan.from(peer == task.rank ? partial : Operand::fifo(peer));
  }
  if (doubling.guest >= 0) plan.to(Operand::fifo(doubling.guest));
  plan.to(task.output());
}

}  // namespace gpucoll
