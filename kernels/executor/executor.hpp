// The executor: runs one channel of any plan, as a thread block on the GPU or a call on the CPU.
//
// Block b takes one chunk of each step in each iteration, and talks only to block b of its peers.
// If a wait for a peer exceeds the spin timeout, the block saves a cursor and exits, and the host
// launches the kernel again.
#pragma once

#include "kernels/executor/steps.hpp"
#include "kernels/executor/zero_copy_pipelined.hpp"

namespace gpucoll {

template <class Machine, class Wire>
class Executor {
 public:
  using State = BlockState;

  GPUCOLL_INLINE Executor(Machine& machine, const Program& program, BlockState& state)
      : machine_(machine),
        program_(program),
        state_(state),
        channel_(machine.block()),
        body_(program, program.spilled_body ? program.spilled_body : program.body) {}

  GPUCOLL_INLINE void run() {
    if (pipelined() && program_.entry_barrier && !program_.flush_system) pipeline().prefetch();
    Cursor cursor = program_.resume ? program_.launch_state->cursors[channel_] : Cursor{};
    load_state();
    if (!program_.gated || pass_gate()) advance(cursor);
    save_state(cursor);
  }

 private:
  using Phase = Cursor::Phase;
  static constexpr int kWire = static_cast<int>(Wire::kProtocol);
  static constexpr bool kIsSimple = Wire::kProtocol == Protocol::simple;

  GPUCOLL_INLINE void advance(Cursor& cursor) {
    if (cursor.phase == Phase::enter) {
      if (program_.entry_barrier) {
        arrive_at_entry();
        touch_pages();
      }
      cursor.phase = Phase::await_entry;
    }
    if (cursor.phase == Phase::await_entry) {
      if (program_.entry_barrier && !await_arrivals()) return;
      cursor.phase = Phase::steps;
    }
    if (cursor.phase == Phase::steps) {
      if (program_.rounds > 0 && !run_steps(cursor)) return;
      if (pipelined()) pipeline().run();
      if (program_.exit_barrier) {
        arrive_at_exit();
        cursor.phase = Phase::await_exit;
      }
    }
    if (cursor.phase == Phase::await_exit && !await_arrivals()) return;
    cursor.phase = Phase::done;
  }

  GPUCOLL_INLINE bool run_steps(Cursor& cursor) {
    Publisher<Machine, Wire> publisher(machine_, state_.outboxes, count_outboxes(), state_.closed);
    const auto work = [&](auto& warps) {
      return StepLoop<std::remove_reference_t<decltype(warps)>, Wire, decltype(publisher)>(
                 warps, program_, state_, body_, publisher)
          .run(cursor);
    };
    if constexpr (kIsSimple) {
      return publisher.run_beside(work);
    } else {
      return work(machine_);
    }
  }

  [[nodiscard]] GPUCOLL_INLINE uint32_t count_outboxes() const {
    return kIsSimple && program_.specializes_warps ? program_.links : 0;
  }

  [[nodiscard]] GPUCOLL_INLINE bool pipelined() const {
    return kIsSimple && !Wire::kMulticasts && program_.pipelined > 0;
  }
  GPUCOLL_INLINE PipelinedZeroCopy<Machine> pipeline() {
    return {machine_, program_, body_.steps, body_.operands, state_.claims};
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

  /// Tells every peer that this block has reached a barrier.
  GPUCOLL_INLINE void arrive() {
    for (uint32_t i = machine_.thread(); i < program_.links; i += machine_.threads()) {
      machine_.store_credit(&body_.links[i].remote[channel_].arrivals,
                            ++state_.counters[i].barriers);
    }
  }

  /// The entry barrier has nothing to release, since whatever filled the buffers ended before this
  /// kernel began.
  GPUCOLL_INLINE void arrive_at_entry() {
    order_bound_buffers();
    arrive();
  }

  /// The exit barrier releases what the block has written to the peers' buffers.
  GPUCOLL_INLINE void arrive_at_exit() {
    machine_.barrier();
    order_bound_buffers();
    if (machine_.thread() < program_.links) machine_.flush(program_.flush_system);
    arrive();
  }

  /// Zero-copy NVLS has no signals, so its barriers must separate the application's unicast
  /// accesses from the switch's.
  GPUCOLL_INLINE void order_bound_buffers() {
    if (Wire::kMulticasts && !program_.specializes_warps && machine_.thread() < program_.links)
      machine_.fence_aliases();
  }

  /// Takes the TLB miss on each buffer during the entry barrier. The peers may still be writing, so
  /// this is safe only within one GPU, whose L2 is coherent.
  GPUCOLL_INLINE void touch_pages() {
    if (program_.steps == 0 || program_.flush_system) return;
    const BoundStep step = body_.steps[0];
    const uint64_t offset = chunk_offset(program_, step, channel_, 0);
    // The last threads do this, since the first ones poll.
    const uint32_t i = machine_.threads() - 1 - machine_.thread();
    if (offset < step.bytes && i < uint32_t{step.sources} + step.destinations &&
        body_.operands[i] >= kFirstAddress) {
      machine_.prefetch(reinterpret_cast<const std::byte*>(body_.operands[i] + offset));
    }
  }

  GPUCOLL_INLINE bool await_arrivals() {
    bool arrived = true;
    for (uint32_t i = machine_.thread(); i < program_.links && arrived; i += machine_.threads()) {
      const uint64_t* arrivals = &body_.links[i].local[channel_].arrivals;
      // Pairs with `arrive` on the peer.
      arrived = await(machine_, program_, [&] {
        return machine_.load_credit(arrivals) >= state_.counters[i].barriers;
      });
    }
    return machine_.all(arrived);
  }

  GPUCOLL_INLINE void load_state() {
    for (uint32_t i = machine_.thread(); i < program_.links; i += machine_.threads()) {
      const Link& link = body_.links[i];
      const ChannelEnd& end = link.local[channel_];
      const uint64_t freed = machine_.load_credit(&end.freed[kWire]);
      state_.counters[i] = {end.sent[kWire], end.received[kWire], end.barriers, freed, 0};
      if (kIsSimple) state_.outboxes[i] = {0, link.remote + channel_};
    }
    // The last threads copy the rest, while the first ones wait for the counters above.
    const uint32_t from_last = machine_.threads() - 1 - machine_.thread();
    if (program_.body_packs <= BlockState::kBodyPacks) {
      for (uint32_t i = from_last; i < program_.body_packs; i += machine_.threads())
        state_.body[i] = reinterpret_cast<const Pack*>(body_.links)[i];
      body_ = {program_, state_.body};
    }
    if (from_last == 0) state_.closed = 0;
    if (Wire::kMulticasts) load_nvls_state(from_last);
    machine_.barrier();
  }

  GPUCOLL_INLINE void load_nvls_state(uint32_t first) {
    if (first == 0) {
      state_.nvls_views[0] = program_.nvls.buffer->own;
      state_.nvls_views[1] = program_.nvls.buffer->all;
    }
    for (uint32_t area = first; area < program_.nvls_areas; area += machine_.threads()) {
      for (int side = 0; side < 2; ++side) {
        state_.nvls_slots.taken[area][side] =
            program_.resume ? program_.launch_state->nvls_slots[channel_].taken[area][side] : 0;
      }
    }
  }

  GPUCOLL_INLINE void save_state(const Cursor& cursor) {
    for (uint32_t i = machine_.thread(); i < program_.links; i += machine_.threads()) {
      ChannelEnd& end = body_.links[i].local[channel_];
      end.sent[kWire] = state_.counters[i].sent;
      end.received[kWire] = state_.counters[i].received;
      end.barriers = state_.counters[i].barriers;
    }
    if (Wire::kMulticasts && machine_.thread() == 0 && cursor.phase != Phase::done)
      program_.launch_state->nvls_slots[channel_] = state_.nvls_slots;
    exit_block(machine_, program_, cursor);
  }

  Machine& machine_;
  const Program& program_;
  BlockState& state_;
  const uint32_t channel_;
  Body body_;
};

}  // namespace gpucoll
