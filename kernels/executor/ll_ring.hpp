// The ll_ring kernel: runs a small ring plan over LL. It speaks the executor's protocol, so each
// rank may use either.
//
// A ring's steps wait for each other, so the latency of one step counts many times over. Here a
// step has nothing to decode, and costs one trip to memory and one barrier.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/protocol/ll.hpp"

namespace gpucoll {

/// Members cache what steps need from the program, which would be loaded again after each barrier.
template <class Machine>
class LlRing {
 public:
  using State = NoState;

  GPUCOLL_INLINE LlRing(Machine& machine, const Program& program, State& /*state*/)
      : machine_(machine),
        program_(program),
        work_(*reinterpret_cast<const RingWork*>(program.body)),
        reducer_(program.reducer),
        chunk_bytes_(program.chunk_bytes),
        previous_(work_.previous.local + machine.block()),
        next_(work_.next.local + machine.block()),
        credit_(&work_.previous.remote[machine.block()].freed[kWire]),
        inbound_(LlFormat::slot(work_.previous.inbound, machine.block(), 0)),
        outbound_(LlFormat::slot(work_.next.outbound, machine.block(), 0)),
        received_(previous_->received[kWire]),
        sent_(next_->sent[kWire]),
        freed_(machine.load_credit(&next_->freed[kWire])) {}

  GPUCOLL_INLINE void run() {
    Cursor cursor = program_.resume ? program_.launch_state->cursors[machine_.block()] : Cursor{};
    while (cursor.iteration < program_.rounds && run_iteration(cursor)) ++cursor.iteration;
    if (cursor.iteration == program_.rounds) cursor.phase = Cursor::Phase::done;
    if (owns_counters()) {
      previous_->received[kWire] = received_;
      next_->sent[kWire] = sent_;
    }
    exit_block(machine_, program_, cursor);
  }

 private:
  static constexpr int kWire = static_cast<int>(Protocol::ll);
  /// The number of frames for each thread, which is 1 on a GPU.
  static constexpr uint32_t kHeld = kLlChunkBytes / sizeof(Pack) / Machine::kMaxBlockThreads;

  /// The last thread updates the counters, as it is the likeliest to have no frame.
  [[nodiscard]] GPUCOLL_INLINE bool owns_counters() const {
    return machine_.thread() == machine_.threads() - 1;
  }

  GPUCOLL_INLINE bool run_iteration(Cursor& cursor) {
    begin_ = (cursor.iteration * machine_.blocks() + machine_.block()) * chunk_bytes_;
    for (const uint32_t steps = program_.steps; cursor.step < steps; ++cursor.step) {
      if (!run_step(work_.steps[cursor.step])) return false;
    }
    cursor.step = 0;
    return true;
  }

  /// Returns false, with nothing changed, if a peer is not ready in time.
  GPUCOLL_INLINE bool run_step(const RingStep step) {
    if (begin_ >= step.bytes) return true;
    const uint32_t left = step.bytes - begin_;
    const uint32_t frames = LlFormat::frames(left < chunk_bytes_ ? left : chunk_bytes_);
    const uint32_t first = machine_.thread() * kHeld;
    Pack results[kHeld];
    bool ready = !step.sends || !owns_counters() || await_room();
    for (uint32_t i = 0; i < kHeld && first + i < frames && ready; ++i)
      ready = take(step, first + i, results[i]);
    if (!machine_.all(ready)) return false;

    received_ += step.receives ? 1 : 0;
    sent_ += step.sends ? 1 : 0;
    std::byte* to = LlFormat::slot(outbound_, 0, sent_);
    for (uint32_t i = 0; i < kHeld && first + i < frames; ++i) {
      if (step.sends) LlFormat::send(machine_, to, first + i, sent_, {results[i]});
      if (step.into != nullptr)
        store_any(machine_, step.into, offset(first + i), step.bytes, results[i]);
    }
    if (!owns_counters()) return true;
    if (step.receives) machine_.store_credit(credit_, received_);
    if (step.sends && LlFormat::scrubs(machine_, sent_))
      LlFormat::blank(machine_, to, sent_, frames, 1);
    return true;
  }

  GPUCOLL_INLINE bool await_room() {
    return sent_ < freed_ + kFifoSlots || await(machine_, program_, [&] {
             freed_ = machine_.load_credit(&next_->freed[kWire]);
             return sent_ < freed_ + kFifoSlots;
           });
  }

  GPUCOLL_INLINE bool take(const RingStep& step, uint32_t frame, Pack& result) {
    result =
        step.from != nullptr ? load_any(machine_, step.from, offset(frame), step.bytes) : Pack{};
    if (!step.receives) return true;
    Pack arrived{};
    const std::byte* slot = LlFormat::slot(inbound_, 0, received_ + 1);
    const auto came = [&] { return LlFormat::poll(machine_, slot, frame, received_ + 1, arrived); };
    if (!await(machine_, program_, came)) return false;
    result = step.from != nullptr ? reduce(reducer_, arrived, result) : arrived;
    return true;
  }

  [[nodiscard]] GPUCOLL_INLINE uint32_t offset(uint32_t frame) const {
    return begin_ + frame * sizeof(Pack);
  }

  Machine& machine_;
  const Program& program_;
  const RingWork& work_;
  const Reducer reducer_;
  const uint32_t chunk_bytes_;
  uint32_t begin_ = 0;  ///< the offset of this channel's chunk in this iteration
  ChannelEnd* previous_;
  ChannelEnd* next_;
  uint64_t* credit_;
  std::byte* inbound_;  ///< this channel's slots
  std::byte* outbound_;
  uint64_t received_;
  uint64_t sent_;
  uint64_t freed_;  ///< as last read: a lower bound
};

}  // namespace gpucoll
