// The persistent kernel: runs one program after another, with no launch, while they come quickly.
//
// The first block polls a doorbell in host memory, and copies each program to a doorbell in device
// memory for the other blocks. The first block alone decides whether a program came in time, so all
// blocks run it or none does.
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
      : machine_(machine), args_(args), state_(state), is_first_(machine.block() == 0) {}

  GPUCOLL_INLINE void run() {
    const uint64_t end_of_life = machine_.now_ns() + args_.life_ns;
    uint32_t ticket = args_.first_ticket;
    for (; receive(ticket, end_of_life); ++ticket) {
      if (is_first_) forward(ticket);
      machine_.refresh(state_.program.flush_system);
      dispatch<true>(machine_, state_.program, state_.shared);
      machine_.barrier();
    }
    if (!is_first_ || machine_.thread() != 0) return;
    machine_.report(&args_.from_first_block->closed, ticket);
    machine_.report(&args_.from_host->missed, ticket);
  }

 private:
  /// Returns false if the kernel must exit. Each poll reads as many frames as the last program had,
  /// so one trip to memory usually brings the whole program.
  GPUCOLL_INLINE bool receive(uint32_t ticket, uint64_t end_of_life) {
    const Doorbell& bell = *(is_first_ ? args_.from_host : args_.from_first_block);
    const uint64_t end_of_idle = machine_.now_ns() + args_.idle_ns;
    const uint64_t deadline = end_of_idle < end_of_life ? end_of_idle : end_of_life;
    // The last thread checks whether to exit, since its warp has no frame to wait for.
    const bool checks_exit = machine_.thread() == machine_.threads() - 1;
    for (;; machine_.relax()) {
      const bool closed = checks_exit && machine_.load_signal(&bell.closed) == ticket;
      const uint32_t missing = fetch(bell, ticket);
      if (machine_.all(missing >= Doorbell::kHeadFrames)) {
        frames_ = Doorbell::kHeadFrames + state_.program.body_packs;
        if (machine_.all(missing >= frames_)) return true;
      } else if (!machine_.all(!closed &&
                               !(is_first_ && checks_exit && machine_.now_ns() > deadline))) {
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

  /// Writes all frames, used or not, so that no stale flag survives until the tickets wrap.
  GPUCOLL_INLINE void forward(uint32_t ticket) {
    // The last threads do this, since a short program has work only for the first ones.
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
  const bool is_first_;
  uint32_t frames_ = Doorbell::kFrames;
};

}  // namespace gpucoll
