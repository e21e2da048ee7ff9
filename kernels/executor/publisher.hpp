// The publisher: a warp that fences and then tells peers of the Simple chunks that its block has
// written. A system-scope fence waits for a round trip on every link with writes in flight, so the
// block's other warps do not wait for that fence, and go on with the next chunk.
#pragma once

#include "kernels/program/program.hpp"

namespace gpucoll {

/// In shared memory, one for each FIFO that a block may write to.
struct Outbox {
  uint64_t ticket;     ///< the newest chunk that is written and not yet published, or zero
  ChannelEnd* remote;  ///< the receiver's counters
};

template <class Machine, class Wire>
class Publisher {
 public:
  /// `closed` lies in shared memory, like the outboxes.
  GPUCOLL_INLINE Publisher(Machine& machine, Outbox* outboxes, uint32_t count, uint64_t& closed)
      : machine_(machine), outboxes_(outboxes), count_(count), closed_(closed) {}

  /// Calls `work` with a machine that has only the other warps, or all threads if there is no
  /// outbox. The outboxes must be empty, `closed` must be zero, and a barrier must have followed
  /// that. `work` returns the same on all its threads. The whole block returns that, once all
  /// chunks are published.
  template <class Work>
  GPUCOLL_INLINE bool run_beside(Work work) {
    bool succeeded = true;
    Machine::split(
        machine_, count_ > 0,
        [&](auto& workers) {
          succeeded = work(workers);
          if (count_ == 0) return;
          workers.barrier();
          if (workers.thread() == 0) workers.post(&closed_, 1);
        },
        [&] { serve(); });
    return count_ == 0 ? succeeded : machine_.all(succeeded);
  }

  /// A worker calls this after a barrier, so the release covers all workers' stores to the slot.
  GPUCOLL_INLINE void post(uint32_t outbox, uint64_t ticket) {
    if constexpr (Machine::kHasSpareWarp) {
      machine_.post(&outboxes_[outbox].ticket, ticket);
    } else {
      Wire::publish(machine_, *outboxes_[outbox].remote, ticket);
    }
  }

 private:
  /// The lanes fence together, so one fence serves all chunks that were posted during the last.
  GPUCOLL_INLINE void serve() {
    const uint32_t lane = machine_.thread() % Machine::kLanes;
    for (bool open = true; open; machine_.relax()) {
      open = machine_.warp_all(lane != 0 || machine_.take(&closed_) == 0);
      GPUCOLL_NO_UNROLL
      for (uint32_t first = 0; first < count_; first += Machine::kLanes) {
        const uint32_t i = first + lane;
        const uint64_t ticket = i < count_ ? machine_.take(&outboxes_[i].ticket) : 0;
        if (machine_.warp_all(ticket == 0)) continue;
        if (ticket != 0) Wire::publish(machine_, *outboxes_[i].remote, ticket);
      }
    }
  }

  Machine& machine_;
  Outbox* const outboxes_;
  const uint32_t count_;
  uint64_t& closed_;
};

}  // namespace gpucoll
