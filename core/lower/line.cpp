#include "core/lower/line.hpp"

#include <optional>
#include <utility>

namespace gpucoll {

bool bind_ll_ring(const Plan& plan, const Route& route, Addresses& addresses, Program& program) {
  RingWork work;  // NOLINT(*-member-init): only what is filled in is copied
  uint32_t count = 0;
  std::optional<int> previous;
  std::optional<int> next;
  // A FIFO comes first, and always leads to the same peer. One buffer may follow.
  const auto read = [&](std::span<const Operand> operands, std::optional<int>& peer, bool& linked,
                        auto& address) {
    linked = operands[0].is_fifo();
    if (linked && std::exchange(peer, operands[0].rank).value_or(operands[0].rank) != peer)
      return false;
    const std::span rest = operands.subspan(linked ? 1 : 0);
    if (rest.empty()) return true;
    if (rest.size() > 1 || !rest[0].is_buffer()) return false;
    address = reinterpret_cast<std::byte*>(addresses.base(rest[0]) + rest[0].offset);
    return true;
  };
  for (const Step& step : plan.steps) {
    if (step.bytes == 0) continue;
    if (count == RingWork::kMaxSteps) return false;
    RingStep& ring_step = work.ring_steps[count++] = {
        nullptr, nullptr, static_cast<uint32_t>(step.bytes), false, false};
    if (!read(plan.sources(step), previous, ring_step.receives, ring_step.from) ||
        !read(plan.destinations(step), next, ring_step.sends, ring_step.into))
      return false;
  }
  if (!previous && !next) return false;

  // At the end of a chain one link stands for both, and half of its counters stay as they are.
  work.previous = addresses.link(previous ? *previous : *next, Protocol::ll);
  work.next = addresses.link(next ? *next : *previous, Protocol::ll);
  const std::span bytes = std::as_bytes(std::span(&work, 1));
  write_body({bytes.first(offsetof(RingWork, ring_steps) + count * sizeof(RingStep))}, program);
  program.kernel = KernelKind::ll_ring;
  program.steps = count;
  program.rounds = route.iterations;
  program.threads =
      std::min<uint64_t>(round_up(route.chunk_bytes / sizeof(Pack), 32) + 32, kMaxThreads);
  return true;
}

}  // namespace gpucoll
