#include "backends/doorbell_writer.hpp"

#include <utility>

#include "backends/cpu/machine.hpp"
#include "kernels/protocol/ll.hpp"

namespace gpucoll {
namespace {

/// Even a busy persistent kernel must exit, since a cudaFree on another thread waits for it.
constexpr uint32_t kLifeNs = 2'000'000;

}  // namespace

std::optional<PersistentArgs> DoorbellWriter::post(const Program& program, uint32_t idle_ns) {
  if (blocks_ != program.channels || has_missed(ticket_ + 1)) stop_persistent();
  posted_ = ++ticket_;

  CpuMachine host(0, 1);
  const uint32_t frames = LlFormat::scrubs(host, ticket_)
                              ? Doorbell::kFrames
                              : Doorbell::kHeadFrames + program.body_packs;
  std::atomic_thread_fence(std::memory_order_release);  // pairs with the machine's `refresh`
  // The head comes last, since a kernel that has seen it waits for the rest without a deadline.
  for (uint32_t frame = frames; frame-- > 0;)
    LlFormat::send(host, bell_->slot, frame, ticket_,
                   {reinterpret_cast<const Pack*>(&program)[frame]});

  if (std::exchange(blocks_, program.channels) != 0) return std::nullopt;
  return PersistentArgs{bell_, from_first_block_, ticket_, idle_ns, kLifeNs};
}

bool DoorbellWriter::missed() {
  if (!posted_ || !has_missed(*posted_)) return false;
  posted_.reset();
  blocks_ = 0;
  return true;
}

/// Consumes a ticket, so that the `closed` and `missed` of this kernel never apply to a later one.
void DoorbellWriter::stop_persistent() {
  if (std::exchange(blocks_, 0) != 0) CpuMachine::report(&bell_->closed, ++ticket_);
}

bool DoorbellWriter::has_missed(uint32_t ticket) const {
  return CpuMachine::load_signal(&bell_->missed) == ticket;
}

}  // namespace gpucoll
