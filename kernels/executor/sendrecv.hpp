// The sendrecv kernel: runs sends and receives over Simple. Unlike a plan's steps, peer queues have
// no order: a block moves a chunk of each queue that is ready, so none holds up another.
//
// Chunk k of a message takes channel k modulo the queue's number of channels.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/executor/publisher.hpp"
#include "kernels/protocol/simple.hpp"

namespace gpucoll {

/// A block's shared memory. The CPU backend keeps it between launches, to resume from.
struct SendRecvState {
  /// The progress of one `PeerQueue`.
  struct Progress {
    std::byte* address[2];
    uint64_t offset;
    uint64_t ticket;
    uint64_t known;  ///< the peer's `published` or `freed`, as last read
    uint32_t message;
    uint32_t bytes;  ///< of a chunk that can move now; otherwise zero
  };

  Progress progress[2 * kMaxLinks];
  Outbox outboxes[2 * kMaxLinks];
  uint64_t closed;
};

/// `Machine` has the block's workers. `Outlet` is its `Publisher`.
template <class Machine, class Outlet>
class QueueLoop {
 public:
  GPUCOLL_INLINE QueueLoop(Machine& machine, const Program& program, const PeerQueue* peer_queues,
                           SendRecvState& state, Outlet& publisher)
      : machine_(machine),
        program_(program),
        progress_(state.progress),
        publisher_(publisher),
        channel_(machine.block()),
        peer_queues_(peer_queues),
        messages_(reinterpret_cast<const Message*>(peer_queues + program.steps)) {}

  /// Returns false if no queue has moved within the spin timeout.
  GPUCOLL_INLINE bool run() {
    if (!program_.resume)
      each_own([&](const PeerQueue& queue, Progress& progress) { begin(queue, progress); });
    for (SpinTimer timer; !machine_.all(advance());) {
      const bool moved = move_chunks();
      if (moved) timer = {};
      if (!moved) machine_.relax();
      if (!machine_.all(moved || machine_.thread() != 0 || timer.may_go_on(machine_, program_)))
        return false;
    }
    return true;
  }

 private:
  using Progress = SendRecvState::Progress;
  static constexpr int kWire = static_cast<int>(Protocol::simple);

  /// Visits the queues that this thread is in charge of.
  template <class Visit>
  GPUCOLL_INLINE void each_own(Visit visit) {
    for (uint32_t i = machine_.thread(); i < program_.steps; i += machine_.threads()) {
      visit(peer_queues_[i], progress_[i]);
    }
  }

  GPUCOLL_INLINE uint64_t& counter(const PeerQueue& queue) const {
    ChannelEnd& local = queue.link.local[channel_];
    return queue.sends ? local.sent[kWire] : local.received[kWire];
  }

  GPUCOLL_INLINE void begin(const PeerQueue& queue, Progress& progress) const {
    progress = {{}, uint64_t{channel_} * queue.slot_bytes, 0, 0, queue.end_message, 0};
    if (channel_ >= queue.channels) return;
    progress.message = queue.first_message;
    progress.ticket = counter(queue) + 1;
  }

  /// Commits the chunks that have moved, and finds the next. Returns whether all queues are done.
  GPUCOLL_INLINE bool advance() {
    bool finished = true;
    each_own([&](const PeerQueue& queue, Progress& progress) {
      if (progress.bytes > 0) commit(queue, progress);
      for (; progress.message < queue.end_message &&
             progress.offset >= messages_[progress.message].bytes;
           ++progress.message) {
        progress.offset = uint64_t{channel_} * queue.slot_bytes;
      }
      if (progress.message == queue.end_message) return;
      finished = false;
      if (can_move(queue, progress)) resolve(queue, progress);
    });
    return finished;
  }

  GPUCOLL_INLINE bool can_move(const PeerQueue& queue, Progress& progress) {
    const ChannelEnd& local = queue.link.local[channel_];
    if (!queue.sends)
      return Simple::can_receive(machine_, local, nullptr, progress.ticket, progress.known);
    if (progress.ticket > progress.known + kFifoSlots)
      progress.known = machine_.load_credit(&local.freed[kWire]);
    return progress.ticket <= progress.known + kFifoSlots;
  }

  GPUCOLL_INLINE void resolve(const PeerQueue& queue, Progress& progress) const {
    const Message message = messages_[progress.message];
    const uint64_t slot =
        (uint64_t{channel_} * kFifoSlots + progress.ticket % kFifoSlots) * queue.slot_bytes;
    progress.address[queue.sends ? 0 : 1] = message.address + progress.offset;
    progress.address[queue.sends ? 1 : 0] =
        (queue.sends ? queue.link.outbound : queue.link.inbound) + slot;
    const uint64_t left = message.bytes - progress.offset;
    progress.bytes = left < queue.slot_bytes ? left : queue.slot_bytes;
  }

  GPUCOLL_INLINE bool move_chunks() {
    bool moved = false;
    for (uint32_t i = 0; i < program_.steps; ++i) {
      if (progress_[i].bytes == 0) continue;
      std::byte* const* address = progress_[i].address;
      const OperandSummary summary{aligned(address[0], sizeof(Pack)) &&
                                   aligned(address[1], sizeof(Pack))};
      Simple::copy(
          machine_,
          {address, nullptr, 1, 2, summary, progress_[i].bytes, {}, nullptr, nullptr, nullptr});
      moved = true;
    }
    return moved;
  }

  GPUCOLL_INLINE void commit(const PeerQueue& queue, Progress& progress) {
    if (queue.sends) {
      publisher_.post(&queue - peer_queues_, progress.ticket);
    } else {
      machine_.store_credit(&queue.link.remote[channel_].freed[kWire], progress.ticket);
    }
    counter(queue) = progress.ticket++;
    progress.offset += uint64_t{queue.channels} * queue.slot_bytes;
    progress.bytes = 0;
  }

  Machine& machine_;
  const Program& program_;
  Progress* const progress_;
  Outlet& publisher_;
  const uint32_t channel_;
  const PeerQueue* const peer_queues_;
  const Message* const messages_;
};

template <class Machine>
struct SendRecv {
  using State = SendRecvState;

  GPUCOLL_INLINE void run() {
    const auto* queues = reinterpret_cast<const PeerQueue*>(
        program.spilled_body ? program.spilled_body : program.body);
    for (uint32_t i = machine.thread(); i < program.steps; i += machine.threads())
      state.outboxes[i] = {0, queues[i].link.remote + machine.block()};
    if (machine.thread() == 0) state.closed = 0;
    machine.barrier();
    Publisher<Machine, Simple> publisher(machine, state.outboxes, program.steps, state.closed);
    const bool finished = publisher.run_beside(
        [&](auto& workers) { return QueueLoop(workers, program, queues, state, publisher).run(); });
    exit_block(machine, program, {finished ? Cursor::Phase::done : Cursor::Phase::steps, 0, 0});
  }

  Machine& machine;
  const Program& program;
  State& state;
};

}  // namespace gpucoll
