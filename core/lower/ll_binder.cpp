// Binds plans for the ll_direct and ll_ring kernels, whose bodies are not lists of `BoundStep`s.

#include <optional>
#include <utility>

#include "core/lower/binder.hpp"

namespace gpucoll {

bool bind_ll_direct(const Plan& plan, const Route& route, const Task& task, Addresses& addresses,
                    Program& program) {
  const int rank = task.rank;
  PeerWork peers[kMaxDirectRanks];
  std::fill_n(peers, task.size, PeerWork{});
  const auto address = [&](const Operand& operand) {
    return reinterpret_cast<std::byte*>(addresses.base(operand) + operand.offset);
  };
  bool once = true;  // the kernel has one message each way for each peer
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
        peers[sources[0].rank].into = address(destination);
        continue;
      }
      if (destination.is_fifo()) {
        set(peers[destination.rank].sent_bytes, step);
        peers[destination.rank].from = address(sources[0]);
        continue;
      }
      // A reduction's sources are ranks 0, 1, 2 and so on, so their entries are consecutive.
      peers[program.two_shots ? rank : sources[0].rank].into = address(destination);
      peers[sources[0].rank].reduces = step.sources;
      for (const Operand& source : sources) {
        set(peers[source.rank].received_bytes, step);
        if (source.is_fifo()) continue;
        peers[rank].sent_bytes = step.bytes;
        peers[rank].from = address(source);
      }
    }
  }
  if (!once) return false;

  for (int peer = 0; peer < task.size; ++peer) {
    PeerWork& work = peers[peer];
    if (peer != rank && work.sent_bytes + work.received_bytes > 0) {
      work.link = addresses.link(peer, Protocol::ll);
    }
  }
  write_body({std::as_bytes(std::span(peers, task.size))}, program);
  program.kernel = KernelKind::ll_direct;
  program.steps = task.size;
  program.rounds = route.iterations;
  program.threads = task.size * route.chunk_bytes / sizeof(Pack);
  return true;
}

bool bind_ll_ring(const Plan& plan, const Route& route, Addresses& addresses, Program& program) {
  RingWork work;  // NOLINT(*-member-init): only what is filled in is copied
  uint32_t count = 0;
  std::optional<int> previous;
  std::optional<int> next;
  // The operands must be at most one FIFO, always with the same peer, and then at most one buffer.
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
    RingStep& ring_step =
        work.steps[count++] = {nullptr, nullptr, static_cast<uint32_t>(step.bytes), false, false};
    if (!read(plan.sources(step), previous, ring_step.receives, ring_step.from) ||
        !read(plan.destinations(step), next, ring_step.sends, ring_step.into))
      return false;
  }
  if (!previous && !next) return false;

  // At the end of a chain, one link serves as both, and its unused direction keeps its counters.
  work.previous = addresses.link(previous ? *previous : *next, Protocol::ll);
  work.next = addresses.link(next ? *next : *previous, Protocol::ll);
  const std::span bytes = std::as_bytes(std::span(&work, 1));
  write_body({bytes.first(offsetof(RingWork, steps) + count * sizeof(RingStep))}, program);
  program.kernel = KernelKind::ll_ring;
  program.steps = count;
  program.rounds = route.iterations;
  program.threads =
      std::min<uint64_t>(round_up(route.chunk_bytes / sizeof(Pack), 32) + 32, kMaxThreads);
  return true;
}

}  // namespace gpucoll
