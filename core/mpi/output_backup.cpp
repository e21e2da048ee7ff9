#include "core/mpi/output_backup.hpp"

namespace gpucoll {
namespace {

/// Returns the index of the step that is the first to write the output, or -1.
int find_first_writer(const Plan& plan) {
  int first = -1;
  for (int index = 0; const Step& step : plan.steps) {
    const bool writes =
        std::ranges::count(plan.destinations(step), Operand::Kind::output, &Operand::kind) > 0;
    if (writes && step.bytes > 0 && (first < 0 || step.lag < plan.steps[first].lag)) first = index;
    ++index;
  }
  return first;
}

/// Appends a copy of a step, with only those destinations that are `wanted`.
template <class Wanted>
void repeat_step(Plan& plan, const Step& step, Wanted wanted) {
  plan.step(step.bytes, step.lag).channel_group(step.channel_group);
  if (step.completes) plan.completes();
  for (int index = 0; index < step.sources + step.destinations; ++index) {
    const Operand operand = plan.operands[step.first_operand + index];
    if (index < step.sources) {
      plan.from(operand);
    } else if (wanted(operand)) {
      plan.to(operand);
    }
  }
}

}  // namespace

std::vector<Copy2d> back_up_output(Plan& plan, const Task& task, uint32_t chunk_bytes,
                                   uintptr_t output, uintptr_t backup) {
  const int place = find_first_writer(plan);
  if (place < 0) return {};
  std::vector<Copy2d> copies;
  for (const Block& block : task.own.output) {
    if (!copies.empty() && copies.back().to + copies.back().bytes == output + block.offset) {
      copies.back().bytes += block.bytes;
    } else {
      copies.push_back({output + block.offset, backup, block.bytes});
    }
    backup += block.bytes;
  }

  // If the writer only copies a buffer, it sends first. The backup then overlaps with the transfer.
  const Step writer = plan.steps[place];
  const auto added = std::ssize(plan.steps);
  const bool sends_first = writer.sources == 1 && plan.sources(writer)[0].is_buffer();
  if (sends_first) repeat_step(plan, writer, [](const Operand& to) { return to.is_fifo(); });
  // Each of these steps has one chunk, so all have run before the writer's first chunk.
  for (const Copy2d& copy : copies) {
    for (uint64_t done = 0; done < copy.bytes; done += chunk_bytes) {
      plan.step(std::min<uint64_t>(chunk_bytes, copy.bytes - done), writer.lag)
          .from(Operand::output(task.rank, copy.to + done - output))
          .to(Operand::output(task.rank, copy.from + done - output));
    }
  }
  repeat_step(plan, writer, [&](const Operand& to) { return !sends_first || !to.is_fifo(); });
  std::rotate(plan.steps.begin() + place + 1, plan.steps.begin() + added, plan.steps.end());
  plan.steps.erase(plan.steps.begin() + place);
  return copies;
}

}  // namespace gpucoll
