// The executor: runs one channel of any plan, as a thread block on the GPU or a call on the CPU.
//
// Block b takes one chunk of each step in each iteration, and talks only to block b of its peers.
// It starts a chunk only when the chunk can finish. If the wait for that exceeds the spin timeout,
// the block saves a cursor and exits, and the host launches the kernel again.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/executor/zero_copy_pipelined.hpp"
#include "kernels/protocol/chunk.hpp"

namespace gpucoll {

/// A block's shared memory.
struct BlockState {
  /// A copy of a link's counters, which the block writes back when it exits.
  struct Counters {
    uint64_t sent;
    uint64_t received;
    uint64_t freed;  ///< as last read: a lower bound
    uint64_t barriers;
  };

  Pack body[Program::kInlinePacks];
  Counters counters[kMaxLinks];
  std::byte* address[kMaxStepOperands];
  uint64_t ticket[kMaxStepOperands];
  uint32_t claims[2];
  NvlsSlotCounts nvls_slots;
};

template <class Machine, class Wire>
class Executor {
 public:
  using State = BlockState;

  GPUCOLL_INLINE Executor(Machine& machine, const Program& program, BlockState& state)
      : machine_(machine), program_(program), state_(state), channel_(machine.block()) {}

  GPUCOLL_INLINE void run() {
    const Pack* given = program_.spilled_body ? program_.spilled_body : program_.body;
    if (pipelined() && program_.entry_barrier && !program_.flush_system) {
      find_parts(given);
      pipeline().prefetch();
    }
    Cursor cursor = program_.resume ? program_.launch_state->cursors[channel_] : Cursor{};
    load_state(given);
    if (!program_.gated || pass_gate()) advance(cursor);
    save_state(cursor);
  }

 private:
  using Phase = Cursor::Phase;
  static constexpr int kWire = static_cast<int>(Wire::kProtocol);
  static constexpr bool kMayPipeline = Wire::kProtocol == Protocol::simple && !Wire::kMulticasts;

  GPUCOLL_INLINE void advance(Cursor& cursor) {
    if (cursor.phase == Phase::enter) {
      if (program_.entry_barrier) {
        arrive();
        touch_pages();
      }
      cursor.phase = Phase::await_entry;
    }
    if (cursor.phase == Phase::await_entry) {
      if (program_.entry_barrier && !await_arrivals()) return;
      cursor.phase = Phase::steps;
    }
    for (uint64_t offset = 0; cursor.phase == Phase::steps && find_next(cursor, offset);
         ++cursor.step) {
      if (!run_chunk(steps_[cursor.step], offset)) return;
    }
    if (pipelined() && cursor.phase == Phase::steps) pipeline().run();
    if (program_.exit_barrier && cursor.phase == Phase::steps) {
      arrive_at_exit();
      cursor.phase = Phase::await_exit;
    }
    if (cursor.phase == Phase::await_exit && !await_arrivals()) return;
    cursor.phase = Phase::done;
  }

  [[nodiscard]] GPUCOLL_INLINE bool pipelined() const {
    return kMayPipeline && program_.pipelined > 0;
  }
  GPUCOLL_INLINE PipelinedZeroCopy<Machine> pipeline() {
    return {machine_, program_, steps_, operands_, state_.claims};
  }

  /// Moves on to the next step that has a chunk for this channel, if there is one.
  GPUCOLL_INLINE bool find_next(Cursor& cursor, uint64_t& offset) const {
    for (; cursor.iteration < program_.rounds; ++cursor.iteration, cursor.step = 0) {
      for (; cursor.step < program_.steps - program_.pipelined; ++cursor.step) {
        offset = chunk_offset(program_, steps_[cursor.step], channel_, cursor.iteration);
        if (offset < steps_[cursor.step].bytes) return true;
      }
    }
    return false;
  }

  /// Returns false, with nothing changed, if a peer is not ready in time.
  GPUCOLL_INLINE bool run_chunk(const BoundStep step, uint64_t offset) {
    const BoundOperand* operands = operands_ + step.first_operand;
    const int count = step.sources + step.destinations;
    const uint64_t left = step.bytes - offset;
    const auto bytes =
        static_cast<uint32_t>(left < program_.chunk_bytes ? left : program_.chunk_bytes);
    if (!Wire::kMulticasts && program_.prefetches)
      prefetch_input(operands, step.sources, offset, bytes);
    bool ready = true;
    for (int i = machine_.thread(); i < count && ready; i += machine_.threads()) {
      ready = resolve(i, operands[i], i < step.sources, offset);
    }
    if (!machine_.all(ready)) return false;

    for (int i = machine_.thread(); i < count; i += machine_.threads()) {
      if (is_area(operands[i])) ++slots_taken(operands[i], i < step.sources);
      if (state_.ticket[i] == 0) continue;
      BlockState::Counters& counters = state_.counters[operands[i] % kMaxLinks];
      (i < step.sources ? counters.received : counters.sent) = state_.ticket[i];
    }
    const Formula formula{program_.reducer, static_cast<uint8_t>(step.scaled), &program_.scale,
                          step.scaled == kAveragesByWeight
                              ? reinterpret_cast<const Weights*>(operands + count)
                              : nullptr};
    const Chunk chunk{state_.address,
                      state_.ticket,
                      step.sources,
                      count,
                      bytes,
                      formula,
                      &program_.host_flags->abort,
                      operands,
                      program_.nvls.buffer,
                      nvls_buffer_slots_bytes()};
    if (!machine_.all(Wire::move(machine_, chunk))) return false;

    for (int i = machine_.thread(); i < count; i += machine_.threads()) {
      if (state_.ticket[i] == 0) continue;
      ChannelEnd& remote = links_[operands[i] % kMaxLinks].remote[channel_];
      if (i < step.sources) {
        machine_.store_credit(&remote.freed[kWire], state_.ticket[i]);
      } else {
        Wire::publish(machine_, remote, state_.ticket[i]);
      }
    }
    return true;
  }

  /// Prefetches the last source to L2 while the block waits for its peers, if that source is a
  /// buffer. A block has few loads in flight, so their latency limits its speed.
  GPUCOLL_INLINE void prefetch_input(const BoundOperand* operands, int sources, uint64_t offset,
                                     uint32_t bytes) {
    const BoundOperand input = operands[sources - 1];
    if (input < kFirstAddress) return;
    for (uint32_t at = machine_.thread() * kCacheLineBytes; at < bytes;
         at += machine_.threads() * kCacheLineBytes)
      machine_.prefetch(reinterpret_cast<const std::byte*>(input + offset + at));
  }

  /// Finds an operand's address for this chunk, and waits until it holds data or has room.
  GPUCOLL_INLINE bool resolve(int index, BoundOperand operand, bool is_source, uint64_t offset) {
    if (operand >= kFirstOwnArea) {
      if (Wire::kMulticasts && operand >= kBoundMulticast) offset -= kBoundMulticast;
      state_.address[index] = reinterpret_cast<std::byte*>(
          is_area(operand) ? nvls_buffer_slot(operand, is_source) : operand + offset);
      state_.ticket[index] = 0;
      return true;
    }
    const Link& link = links_[operand % kMaxLinks];
    const ChannelEnd& local = link.local[channel_];
    BlockState::Counters& counters = state_.counters[operand % kMaxLinks];
    const uint64_t ticket = (is_source ? counters.received : counters.sent) + 1;
    std::byte* slot = (is_source ? link.inbound : link.outbound) +
                      (uint64_t{channel_} * kFifoSlots + ticket % kFifoSlots) * program_.slot_bytes;
    state_.address[index] = slot;
    state_.ticket[index] = ticket;

    if (is_source)
      return await(machine_, program_,
                   [&] { return Wire::can_receive(machine_, local, slot, ticket); });
    return ticket <= counters.freed + kFifoSlots || await(machine_, program_, [&] {
             counters.freed = machine_.load_credit(&local.freed[kWire]);
             return ticket <= counters.freed + kFifoSlots;
           });
  }

  static GPUCOLL_INLINE bool is_area(BoundOperand operand) {
    return Wire::kMulticasts && operand >= kFirstOwnArea && operand < kFirstAddress;
  }

  GPUCOLL_INLINE uint8_t& slots_taken(BoundOperand area, bool is_source) {
    return state_.nvls_slots.taken[area % kAreas][is_source ? 1 : 0];
  }

  /// The step's signals guarantee that the slot is full, or free.
  GPUCOLL_INLINE uintptr_t nvls_buffer_slot(BoundOperand area, bool is_source) {
    const uintptr_t view =
        area < kFirstMulticastArea ? program_.nvls.buffer->own : program_.nvls.buffer->all;
    const uint64_t slot = (channel_ * kAreas + area % kAreas) * kFifoSlots +
                          slots_taken(area, is_source) % kFifoSlots;
    return view + slot * program_.slot_bytes;
  }

  [[nodiscard]] GPUCOLL_INLINE uint32_t nvls_buffer_slots_bytes() const {
    return program_.channels * kAreas * kFifoSlots * program_.slot_bytes;
  }

  /// Waits until the host lets a gated launch run. The load needs no acquire, because the host
  /// wrote all that the kernel reads before the launch.
  GPUCOLL_INLINE bool pass_gate() {
    uint32_t gate = 0;
    const auto decided = [&] {
      return (gate = machine_.load_signal(&program_.host_flags->gate)) / 2 == program_.launch;
    };
    return machine_.all(machine_.thread() != 0 ||
                        (await(machine_, program_, decided) && gate % 2 == 1));
  }

  /// Tells every peer that this block has reached a barrier. The entry barrier has nothing to
  /// release, since whatever filled the buffers ended before this kernel began.
  GPUCOLL_INLINE void arrive() {
    for (uint32_t i = machine_.thread(); i < program_.links; i += machine_.threads()) {
      machine_.store_credit(&links_[i].remote[channel_].arrivals, ++state_.counters[i].barriers);
    }
  }

  /// The exit barrier releases what the block has written to the peers' buffers.
  GPUCOLL_INLINE void arrive_at_exit() {
    machine_.barrier();
    if (machine_.thread() < program_.links) machine_.flush(program_.flush_system);
    arrive();
  }

  /// Takes the TLB miss on each buffer during the entry barrier. The peers may still be writing, so
  /// this is safe only within one GPU, whose L2 is coherent.
  GPUCOLL_INLINE void touch_pages() {
    if (program_.steps == 0 || program_.flush_system) return;
    const BoundStep step = steps_[0];
    const uint64_t offset = chunk_offset(program_, step, channel_, 0);
    // The last threads do this, since the first ones poll.
    const uint32_t i = machine_.threads() - 1 - machine_.thread();
    if (offset < step.bytes && i < uint32_t{step.sources} + step.destinations &&
        operands_[i] >= kFirstAddress) {
      machine_.prefetch(reinterpret_cast<const std::byte*>(operands_[i] + offset));
    }
  }

  GPUCOLL_INLINE bool await_arrivals() {
    bool arrived = true;
    for (uint32_t i = machine_.thread(); i < program_.links && arrived; i += machine_.threads()) {
      const uint64_t* arrivals = &links_[i].local[channel_].arrivals;
      // Pairs with `arrive` on the peer.
      arrived = await(machine_, program_, [&] {
        return machine_.load_credit(arrivals) >= state_.counters[i].barriers;
      });
    }
    return machine_.all(arrived);
  }

  GPUCOLL_INLINE void load_state(const Pack* given) {
    for (uint32_t i = machine_.thread(); i < program_.links; i += machine_.threads()) {
      const ChannelEnd& end = reinterpret_cast<const Link*>(given)[i].local[channel_];
      state_.counters[i] = {end.sent[kWire], end.received[kWire],
                            machine_.load_credit(&end.freed[kWire]), end.barriers};
    }
    if (!program_.spilled_body) {
      // The last threads copy the body, while the first ones wait for the counters above.
      for (uint32_t i = machine_.threads() - 1 - machine_.thread(); i < program_.body_packs;
           i += machine_.threads()) {
        state_.body[i] = given[i];
      }
    }
    if (Wire::kMulticasts && machine_.thread() == 0) {
      state_.nvls_slots =
          program_.resume ? program_.launch_state->nvls_slots[channel_] : NvlsSlotCounts{};
    }
    find_parts(program_.spilled_body ? given : state_.body);
    machine_.barrier();
  }

  GPUCOLL_INLINE void find_parts(const Pack* body) {
    links_ = reinterpret_cast<const Link*>(body);
    steps_ = reinterpret_cast<const BoundStep*>(links_ + program_.links);
    operands_ = reinterpret_cast<const BoundOperand*>(steps_ + program_.steps);
  }

  GPUCOLL_INLINE void save_state(const Cursor& cursor) {
    for (uint32_t i = machine_.thread(); i < program_.links; i += machine_.threads()) {
      ChannelEnd& end = links_[i].local[channel_];
      end.sent[kWire] = state_.counters[i].sent;
      end.received[kWire] = state_.counters[i].received;
      end.barriers = state_.counters[i].barriers;
    }
    if (Wire::kMulticasts && machine_.thread() == 0)
      program_.launch_state->nvls_slots[channel_] = state_.nvls_slots;
    exit_block(machine_, program_, cursor);
  }

  Machine& machine_;
  const Program& program_;
  BlockState& state_;
  const uint32_t channel_;
  const Link* links_ = nullptr;
  const BoundStep* steps_ = nullptr;
  const BoundOperand* operands_ = nullptr;
};

}  // namespace gpucoll
