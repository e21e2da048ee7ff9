#include "core/lower/sprint.hpp"

#include "core/lower/binder.hpp"

namespace gpucoll {
namespace {

/// What a block moves in one trip to memory.
constexpr uint64_t kTripBytes = 16 * kKiB;

}  // namespace

void fit_static_schedule(std::span<const BoundStep> steps, std::span<const BoundOperand> operands,
                         const Route& route, Program& program) {
  uint64_t bits = 0;
  uint64_t longest = 0;
  uint64_t total = 0;
  for (const BoundOperand address : operands) bits |= address;
  for (const BoundStep& step : steps) {
    bits |= step.bytes;
    longest = std::max(longest, step.bytes);
    total += step.bytes;
  }
  if (steps.empty() || bits % sizeof(Pack) != 0 || program.body_packs > Program::kInlinePacks)
    return;

  const uint32_t width = std::max<uint32_t>(1, route.channels / steps.size());
  const uint64_t chunk_bytes = round_up(ceil_div(longest, width), kChunkGranule);
  const uint64_t even_share =
      std::max({kTripBytes, uint64_t{route.chunk_bytes}, total / route.channels});
  if (chunk_bytes * ceil_div(steps.size(), route.channels) > even_share + even_share / 8) return;

  program.kernel = KernelKind::zero_copy_static;
  program.width = width;
  program.chunk_bytes = chunk_bytes;
  program.threads = threads_for(chunk_bytes);
}

}  // namespace gpucoll
