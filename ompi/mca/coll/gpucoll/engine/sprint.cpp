#include "engine/sprint.hpp"

#include <array>

namespace gpucoll {
namespace {

/// What a block moves in one trip to memory.
constexpr uint64_t kTripBytes = 16 * kKiB;

}  // namespace

bool bind_sprint(const Plan& plan, const Route& route, Addresses& addresses, Program& program) {
  constexpr size_t kRoom = sizeof program.body;
  if (plan.steps.size() * sizeof(BoundStep) + plan.operands.size() * sizeof(BoundOperand) > kRoom)
    return false;
  std::array<BoundStep, kRoom / sizeof(BoundStep)> steps;
  std::array<BoundOperand, kRoom / sizeof(BoundOperand)> operands;
  uint32_t step_count = 0;
  uint32_t operand_count = 0;
  uint64_t longest = 0;
  uint64_t total = 0;
  for (const Step& step : plan.steps) {
    if (step.bytes == 0) continue;
    if (step.bytes % sizeof(Pack) != 0) return false;
    steps[step_count++] = {
        step.bytes, operand_count, kScalesNothing, step.sources, step.destinations, 0, 0};
    for (const std::span<const Operand> side : {plan.sources(step), plan.destinations(step)}) {
      for (const Operand& operand : side) {
        operands[operand_count] = addresses.base(operand) + operand.offset;
        if (operands[operand_count++] % sizeof(Pack) != 0) return false;
      }
    }
    longest = std::max(longest, step.bytes);
    total += step.bytes;
  }
  if (step_count == 0) return false;

  const uint32_t width = std::max<uint32_t>(1, route.channels / step_count);
  const uint64_t chunk_bytes = round_up(ceil_div(longest, width), kChunkGranule);
  const uint64_t even_share =
      std::max({kTripBytes, uint64_t{route.chunk_bytes}, total / route.channels});
  if (chunk_bytes * ceil_div(step_count, route.channels) > even_share + even_share / 8)
    return false;

  write_body({std::as_bytes(std::span(steps).first(step_count)),
              std::as_bytes(std::span(operands).first(operand_count))},
             program);
  program.sprints = true;
  program.steps = step_count;
  program.width = width;
  program.chunk_bytes = chunk_bytes;
  program.threads = threads_for(chunk_bytes);
  return true;
}

}  // namespace gpucoll
