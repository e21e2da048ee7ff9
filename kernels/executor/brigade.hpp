// Runs a small ring plan over LL. It speaks the same protocol as the executor, and each rank may
// use either.
//
// A ring's steps wait for each other, so its time is that of one step many times over. Here a step
// has one chunk for each block, nothing to decode, one trip to memory and one barrier.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/protocol/ll.hpp"

namespace gpucoll {

/// A block's shared memory: a step's result, by frame.
struct BrigadeState {
  Pack results[kLlChunkBytes / sizeof(Pack)];
};

template <class Machine>
class Brigade {
 public:
  GPUCOLL_INLINE Brigade(Machine& machine, const Program& program, BrigadeState& state)
      : machine_(machine),
        program_(program),
        state_(state),
        line_(*reinterpret_cast<const Line*>(program.body)),
        channel_(machine.block()),
        begin_(channel_ * program.chunk_bytes),
        previous_(line_.previous.local + channel_),
        next_(line_.next.local + channel_),
        received_(previous_->received[kWire]),
        sent_(next_->sent[kWire]) {}

  GPUCOLL_INLINE void run() {
    uint32_t step = program_.resume ? program_.ledger->cursors[channel_].step : 0;
    while (step < program_.handoffs && hand_off(line_.handoffs[step])) ++step;
    if (keeps_books()) {
      previous_->received[kWire] = received_;
      next_->sent[kWire] = sent_;
    }
    leave(machine_, program_,
          {step == program_.handoffs ? Cursor::Phase::done : Cursor::Phase::steps, 0, step});
  }

 private:
  static constexpr int kWire = static_cast<int>(Protocol::ll);

  /// The thread that is the likeliest to have no frame.
  [[nodiscard]] GPUCOLL_INLINE bool keeps_books() const {
    return machine_.thread() == machine_.threads() - 1;
  }

  /// Returns false, with nothing changed, if a peer is not ready in time.
  GPUCOLL_INLINE bool hand_off(const Handoff step) {
    if (begin_ >= step.bytes) return true;
    const uint32_t left = step.bytes - begin_;
    const uint32_t frames =
        LlFormat::frames(left < program_.chunk_bytes ? left : program_.chunk_bytes);
    bool ready = !step.sends || !keeps_books() || await_room();
    GPUCOLL_NO_UNROLL
    for (uint32_t frame = machine_.thread(); frame < frames && ready; frame += machine_.threads())
      ready = take(step, frame);
    if (!machine_.all(ready)) return false;

    received_ += step.receives ? 1 : 0;
    sent_ += step.sends ? 1 : 0;
    std::byte* to = LlFormat::slot(line_.next.outbound, channel_, sent_);
    GPUCOLL_NO_UNROLL
    for (uint32_t frame = machine_.thread(); frame < frames; frame += machine_.threads()) {
      const Pack result[] = {state_.results[frame]};
      if (step.sends) LlFormat::send(machine_, to, frame, sent_, result);
      if (step.into != nullptr)
        store_any(machine_, step.into, offset(frame), step.bytes, result[0]);
    }
    if (!keeps_books()) return true;
    if (step.receives)
      machine_.store_credit(&line_.previous.remote[channel_].freed[kWire], received_);
    if (step.sends && LlFormat::scrubs(machine_, sent_))
      LlFormat::blank(machine_, to, sent_, frames, 1);
    return true;
  }

  GPUCOLL_INLINE bool await_room() {
    return await(machine_, program_,
                 [&] { return sent_ < machine_.load_credit(&next_->freed[kWire]) + kFifoSlots; });
  }

  GPUCOLL_INLINE bool take(const Handoff& step, uint32_t frame) {
    Pack result =
        step.from != nullptr ? load_any(machine_, step.from, offset(frame), step.bytes) : Pack{};
    if (step.receives) {
      Pack arrived{};
      const std::byte* slot = LlFormat::slot(line_.previous.inbound, channel_, received_ + 1);
      const auto came = [&] {
        return LlFormat::poll(machine_, slot, frame, received_ + 1, arrived);
      };
      if (!await(machine_, program_, came)) return false;
      result = step.from != nullptr ? reduce(program_.reducer, arrived, result) : arrived;
    }
    state_.results[frame] = result;
    return true;
  }

  [[nodiscard]] GPUCOLL_INLINE uint32_t offset(uint32_t frame) const {
    return begin_ + frame * sizeof(Pack);
  }

  Machine& machine_;
  const Program& program_;
  BrigadeState& state_;
  const Line& line_;
  const uint32_t channel_;
  const uint32_t begin_;  ///< of this channel's chunk, in every step
  ChannelEnd* previous_;
  ChannelEnd* next_;
  uint64_t received_;
  uint64_t sent_;
};

}  // namespace gpucoll
