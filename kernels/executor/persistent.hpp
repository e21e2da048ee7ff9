// Runs one program after another without a launch, for as long as they come quickly.
//
// The first block polls a doorbell in host memory, and rings a second one for the other blocks. It
// alone decides whether a program came in time, so all blocks run it or none does.
#pragma once

#include "kernels/executor/dispatch.hpp"
#include "kernels/program/doorbell.hpp"

namespace gpucoll {

/// A block's shared memory.
struct PersistentState {
  Program program;
  SharedMemory shared;
};

template <class Machine>
class PersistentKernel {
 public:
  GPUCOLL_INLINE PersistentKernel(Machine& machine, const PersistentArgs& args,
                                  PersistentState& state)
      : machine_(machine), args_(args), state_(state), leads_(machine.block() == 0) {}

  GPUCOLL_INLINE void run() {
    const uint64_t end_of_life = machine_.now_ns() + args_.life_ns;
    uint32_t ticket = args_.first_ticket;
    for (; receive(ticket, end_of_life); ++ticket) {
      if (leads_) pass_on(ticket);
      machine_.refresh(state_.program.flush_system);
      dispatch(machine_, state_.program, state_.shared);
      machine_.barrier();
    }
    if (!leads_ || machine_.thread() != 0) return;
    machine_.report(&args_.from_first_block->closed, ticket);
    machine_.report(&args_.from_host->missed, ticket);
  }

 private:
  /// A poll reads as many frames as the last program had, so one trip usually brings all.
  GPUCOLL_INLINE bool receive(uint32_t ticket, uint64_t end_of_life) {
    const Doorbell& bell = *(leads_ ? args_.from_host : args_.from_first_block);
    const uint64_t end_of_stay = machine_.now_ns() + args_.stay_ns;
    const uint64_t deadline = end_of_stay < end_of_life ? end_of_stay : end_of_life;
    // Its warp has no frame to wait for.
    const bool watches = machine_.thread() == machine_.threads() - 1;
    for (;; machine_.relax()) {
      const bool closed = watches && machine_.load_signal(&bell.closed) == ticket;
      const uint32_t missing = fetch(bell, ticket);
      if (machine_.all(missing >= Doorbell::kHeadFrames)) {
        frames_ = Doorbell::kHeadFrames + state_.program.body_packs;
        if (machine_.all(missing >= frames_)) return true;
      } else if (!machine_.all(!closed && !(leads_ && watches && machine_.now_ns() > deadline))) {
        return false;
      }
    }
  }

  /// Returns the first of this thread's frames that it does not have.
  GPUCOLL_INLINE uint32_t fetch(const Doorbell& bell, uint32_t ticket) {
    uint32_t frame = machine_.thread();
    while (frame < frames_ && LlFormat::poll(machine_, bell.slot, frame, ticket, packs()[frame]))
      frame += machine_.threads();
    return frame;
  }

  /// All frames, used or not, so that none keeps its flag until the tickets wrap.
  GPUCOLL_INLINE void pass_on(uint32_t ticket) {
    // From the last thread down, since a short program has work only for the first ones.
    for (uint32_t frame = machine_.threads() - 1 - machine_.thread(); frame < Doorbell::kFrames;
         frame += machine_.threads()) {
      const Pack pack[] = {packs()[frame]};
      LlFormat::send(machine_, args_.from_first_block->slot, frame, ticket, pack);
    }
  }

  GPUCOLL_INLINE Pack* packs() { return reinterpret_cast<Pack*>(&state_.program); }

  Machine& machine_;
  const PersistentArgs& args_;
  PersistentState& state_;
  const bool leads_;
  uint32_t frames_ = Doorbell::kFrames;
};

}  // namespace gpucoll
