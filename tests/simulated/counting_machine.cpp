#include "tests/simulated/counting_machine.hpp"

#include <mutex>
#include <utility>

#include "tests/simulated/entry.hpp"
#include "tests/simulated/pretence.hpp"

namespace gpucoll::simulated {
namespace {

std::mutex mutex;
Traffic total;

}  // namespace

Traffic take_traffic() {
  const std::lock_guard lock(mutex);
  return std::exchange(total, {});
}

CountingMachine::CountingMachine(uint32_t block, uint32_t blocks) : CpuMachine(block, blocks) {
  const int gpu = current_gpu();
  for (int peer = 0; peer < machine().size(); ++peer) {
    if (peer == gpu) continue;
    if (pretence.loses_writes || machine().access(gpu, peer) == PeerAccess::loses_writes)
      loses_writes_ |= 1U << peer;
  }
}

CountingMachine::~CountingMachine() {
  const std::lock_guard lock(mutex);
  for (int place = 0; place < Traffic::places; ++place) {
    total.to[place].read += traffic_.to[place].read;
    total.to[place].written += traffic_.to[place].written;
    total.to[place].fences += traffic_.to[place].fences;
  }
}

void CountingMachine::fence_system() {
  for (int place = 0; place < Traffic::places; ++place) {
    Traffic::Counts& counts = traffic_.to[place];
    if (std::exchange(fenced_[place], counts.written) != counts.written) ++counts.fences;
  }
  CpuMachine::fence_system();
}

const MulticastView& CountingMachine::view_of(uintptr_t address) {
  if (view_ == nullptr || address - view_->base >= view_->bytes) view_ = &find_multicast(address);
  return *view_;
}

/// Like the real switch, this sums 16-bit floats in single precision.
Pack CountingMachine::reduce_members(Reducer reducer, uintptr_t address) noexcept {
  const MulticastView& view = view_of(address);
  traffic_.to[Traffic::nvswitch].read += sizeof(Pack);
  WideAccumulate sum;
  for (int source = 0; const std::byte* member : view.members)
    sum.take({reducer}, source++, CpuMachine::load(member + (address - view.base)));
  return sum.result({reducer});
}

void CountingMachine::store_to_members(uintptr_t address, Pack pack) noexcept {
  const MulticastView& view = view_of(address);
  traffic_.to[Traffic::nvswitch].written += sizeof(Pack);
  for (std::byte* member : view.members) CpuMachine::store(member + (address - view.base), pack);
}

}  // namespace gpucoll::simulated
