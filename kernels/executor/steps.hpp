// The executor's inner loop: moves one channel's chunk of each step, iteration after iteration.
//
// The block's first warp, the scout, finds the next chunk and waits until that chunk can finish, so
// a block can stop between any two chunks. Then the workers move the chunk. Under Simple the scout
// is no worker, so it interprets the plan and polls while the workers move the previous chunk.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/executor/publisher.hpp"
#include "kernels/protocol/chunk.hpp"

namespace gpucoll {

/// The executor's shared memory.
struct BlockState {
  /// A longer body is read from device memory, which costs a trip there for each chunk.
  static constexpr uint32_t kBodyPacks = 512;

  /// A copy of a link's counters, which the block writes back when it exits.
  struct Counters {
    uint64_t sent;
    uint64_t received;
    uint64_t barriers;
    // These two are as last read, so they are lower bounds.
    uint64_t freed;
    uint64_t published;
  };

  /// A chunk that the scout has found. A step without bytes ends the loop.
  struct Found {
    BoundStep step;  ///< with the chunk's bytes
    OperandSummary summary;
    std::byte* address[kMaxStepOperands];
    uint64_t ticket[kMaxStepOperands];
  };

  Pack body[kBodyPacks];
  Counters counters[kMaxLinks];
  Outbox outboxes[kMaxLinks];
  uint64_t closed;
  Found found[2];
  uint32_t claims[2];
  uintptr_t nvls_views[2];  ///< `NvlsBuffer::own` and `NvlsBuffer::all`
  NvlsSlotCounts nvls_slots;
};

/// The parts of a program's body.
struct Body {
  GPUCOLL_INLINE Body(const Program& program, const Pack* packs)
      : links(reinterpret_cast<const Link*>(packs)),
        steps(reinterpret_cast<const BoundStep*>(links + program.links)),
        operands(reinterpret_cast<const BoundOperand*>(steps + program.steps)) {}

  const Link* links;
  const BoundStep* steps;
  const BoundOperand* operands;
};

/// `Machine` has the scout and the workers. `Outlet` is its `Publisher`.
template <class Machine, class Wire, class Outlet>
class StepLoop {
 public:
  GPUCOLL_INLINE StepLoop(Machine& machine, const Program& program, BlockState& state, Body body,
                          Outlet& publisher)
      : machine_(machine),
        program_(program),
        state_(state),
        body_(body),
        publisher_(publisher),
        channel_(machine.block()) {}

  /// Returns false if a peer is not ready in time. The scout's cursor is then at the chunk that
  /// waits.
  GPUCOLL_INLINE bool run(Cursor& cursor) {
    const bool apart = kIsSimple && program_.specializes_warps && machine_.threads() > kLanes;
    const uint32_t first_worker = apart ? kLanes : 0;
    for (uint32_t parity = 0;; parity ^= 1) {
      Found& found = state_.found[parity];
      if (!machine_.all(machine_.thread() >= kLanes || scout(cursor, found))) return false;
      const BoundStep step = found.step;
      if (step.bytes == 0) return true;
      if constexpr (!kIsSimple) {
        if (!move(machine_, step, found)) return false;
      } else if (machine_.thread() >= first_worker) {
        auto&& workers = Machine::from_thread(machine_, first_worker);
        move(workers, step, found);
      }
    }
  }

 private:
  using Found = BlockState::Found;
  static constexpr int kWire = static_cast<int>(Wire::kProtocol);
  static constexpr bool kIsSimple = Wire::kProtocol == Protocol::simple;
  static constexpr uint32_t kLanes = Machine::kLanes;

  /// Returns false, with no counter changed, if a peer is not ready in time.
  GPUCOLL_INLINE bool scout(Cursor& cursor, Found& found) {
    uint64_t offset = 0;
    BoundStep step = find_next(cursor, offset);
    if (machine_.thread() == 0) found.step = step;
    if (step.bytes == 0) return true;
    const BoundOperand* operands = body_.operands + step.first_operand;
    const int count = step.sources + step.destinations;
    if (program_.prefetches && step.sources > 1)
      prefetch_input(operands[step.sources - 1], offset, step.bytes);
    bool ready = true;
    for (int i = machine_.thread(); i < count && ready; i += kLanes)
      ready = resolve(operands[i], i < step.sources, offset, found.address[i], found.ticket[i]);
    machine_.warp_barrier();
    if (!machine_.warp_all(ready)) return false;

    if constexpr (kIsSimple) summarize(step, operands, found);
    GPUCOLL_NO_UNROLL
    for (int i = machine_.thread(); has_fifos() && i < count; i += kLanes) {
      if (is_area(operands[i])) ++slots_taken(operands[i], i < step.sources);
      if (found.ticket[i] == 0) continue;
      BlockState::Counters& counters = state_.counters[operands[i] % kMaxLinks];
      (i < step.sources ? counters.received : counters.sent) = found.ticket[i];
    }
    ++cursor.step;
    return true;
  }

  [[nodiscard]] GPUCOLL_INLINE bool has_fifos() const {
    return !kIsSimple || program_.specializes_warps;
  }

  /// The lanes look at all operands at once, which spares each worker a loop over them.
  GPUCOLL_INLINE void summarize(const BoundStep& step, const BoundOperand* operands, Found& found) {
    const int count = step.sources + step.destinations;
    OperandSummary summary{.aligned = true};
    GPUCOLL_NO_UNROLL
    for (int first = 0; first < count; first += kLanes) {
      const int i = first + machine_.thread();
      const bool signal = Wire::kMulticasts && i < count && is_signal(operands[i]);
      summary.aligned &=
          machine_.warp_all(i >= count || signal || aligned(found.address[i], sizeof(Pack)));
      if constexpr (Wire::kMulticasts) {
        summary.switched |= !machine_.warp_all(i >= count || !is_multicast(operands[i]));
        summary.signals_in += machine_.warp_count(signal && i < step.sources);
        summary.signals_out += machine_.warp_count(signal && i >= step.sources);
      }
    }
    if (machine_.thread() == 0) found.summary = summary;
  }

  /// Moves on to the next step that has a chunk for this channel, and returns that step with the
  /// chunk's bytes. If chunks are paired, `cursor.step` counts each step twice.
  GPUCOLL_INLINE BoundStep find_next(Cursor& cursor, uint64_t& offset) const {
    const uint32_t paired = program_.paired ? 1 : 0;
    const uint32_t turns = (program_.steps - program_.pipelined) << paired;
    for (; cursor.iteration < program_.rounds; cursor.iteration += 1 + paired, cursor.step = 0) {
      for (; cursor.step < turns; ++cursor.step) {
        BoundStep step = body_.steps[cursor.step >> paired];
        offset = chunk_offset(program_, step, channel_, cursor.iteration + (cursor.step & paired));
        if (offset >= step.bytes) continue;
        const uint64_t left = step.bytes - offset;
        step.bytes = left < program_.chunk_bytes ? left : program_.chunk_bytes;
        return step;
      }
    }
    return {};
  }

  /// Moves a chunk, returns its sources' credits, and has it published. Returns false on an abort.
  template <class Workers>
  GPUCOLL_INLINE bool move(Workers& workers, const BoundStep& step, const Found& found) {
    const BoundOperand* operands = body_.operands + step.first_operand;
    const int count = step.sources + step.destinations;
    const Formula formula{program_.reducer, static_cast<uint8_t>(step.scaled), &program_.scale,
                          step.scaled == kAveragesByWeight
                              ? reinterpret_cast<const Weights*>(operands + count)
                              : nullptr};
    const OperandSummary summary = kIsSimple ? found.summary : OperandSummary{};
    const int first = Wire::kMulticasts ? summary.signals_in : 0;
    const Chunk chunk{found.address + first,
                      found.ticket + first,
                      step.sources - first,
                      count - first - (Wire::kMulticasts ? summary.signals_out : 0),
                      summary,
                      static_cast<uint32_t>(step.bytes),
                      formula,
                      &program_.host_flags->abort,
                      operands + first,
                      program_.nvls.buffer,
                      program_.nvls_areas * program_.channels * kFifoSlots * program_.slot_bytes};
    if (!workers.all(Wire::move(workers, chunk))) return false;

    for (int i = workers.thread(); has_fifos() && i < count; i += workers.threads()) {
      if (found.ticket[i] == 0) continue;
      const uint32_t link = operands[i] % kMaxLinks;
      if (i < step.sources) {
        machine_.store_credit(&body_.links[link].remote[channel_].freed[kWire], found.ticket[i]);
      } else if constexpr (kIsSimple) {
        publisher_.post(link, found.ticket[i]);
      }
    }
    return true;
  }

  /// Prefetches the start of a reduction's last source to L2 while the block waits for the other
  /// sources, if that source is a buffer.
  GPUCOLL_INLINE void prefetch_input(BoundOperand input, uint64_t offset, uint32_t bytes) {
    if (input < kFirstAddress) return;
    for (uint32_t at = machine_.thread() * kCacheLineBytes; at < bytes && at < kSweepBytes;
         at += kLanes * kCacheLineBytes)
      machine_.prefetch(reinterpret_cast<const std::byte*>(input + offset + at));
  }

  /// Finds an operand's address for this chunk, and waits until it holds data or has room.
  GPUCOLL_INLINE bool resolve(BoundOperand operand, bool is_source, uint64_t offset,
                              std::byte*& address, uint64_t& found_ticket) {
    if (operand >= kFirstOwnArea) {
      if (Wire::kMulticasts && operand >= kBoundMulticast) offset -= kBoundMulticast;
      address = reinterpret_cast<std::byte*>(is_area(operand) ? nvls_buffer_slot(operand, is_source)
                                                              : operand + offset);
      found_ticket = 0;
      return true;
    }
    const Link& link = body_.links[operand % kMaxLinks];
    const ChannelEnd& local = link.local[channel_];
    BlockState::Counters& counters = state_.counters[operand % kMaxLinks];
    const uint64_t ticket = (is_source ? counters.received : counters.sent) + 1;
    std::byte* slot = (is_source ? link.inbound : link.outbound) +
                      (uint64_t{channel_} * kFifoSlots + ticket % kFifoSlots) * program_.slot_bytes;
    address = slot;
    found_ticket = ticket;

    if (is_source) {
      return await(machine_, program_, [&] {
        return Wire::can_receive(machine_, local, slot, ticket, counters.published);
      });
    }
    return ticket <= counters.freed + kFifoSlots || await(machine_, program_, [&] {
             counters.freed = machine_.load_credit(&local.freed[kWire]);
             return ticket <= counters.freed + kFifoSlots;
           });
  }

  static GPUCOLL_INLINE bool is_area(BoundOperand operand) {
    return Wire::kMulticasts && operand >= kFirstOwnArea && operand < kFirstAddress;
  }

  GPUCOLL_INLINE uint8_t& slots_taken(BoundOperand area, bool is_source) {
    return state_.nvls_slots.taken[area % kMaxAreas][is_source ? 1 : 0];
  }

  /// The step's signals guarantee that the slot is full, or free.
  GPUCOLL_INLINE uintptr_t nvls_buffer_slot(BoundOperand area, bool is_source) {
    const uint64_t slot = (area % kMaxAreas * program_.channels + channel_) * kFifoSlots +
                          slots_taken(area, is_source) % kFifoSlots;
    return state_.nvls_views[area < kFirstMulticastArea ? 0 : 1] + slot * program_.slot_bytes;
  }

  Machine& machine_;
  const Program& program_;
  BlockState& state_;
  const Body body_;
  Outlet& publisher_;
  const uint32_t channel_;
};

}  // namespace gpucoll
