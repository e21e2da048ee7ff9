// Runs sends and receives. Unlike a plan's steps they have no order: a block moves a chunk of
// whichever can go on, so none holds up another.
//
// Chunk k of a message takes channel k modulo the course's channels, over Simple.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/protocol/simple.hpp"

namespace gpucoll {

/// A block's shared memory. A machine that resumes a relay must keep it.
struct SendRecvState {
  /// How far a course has come.
  struct Place {
    std::byte* address[2];
    uint64_t offset;
    uint64_t ticket;
    uint32_t message;
    uint32_t bytes;  ///< of a chunk that can move now; otherwise zero
  };

  Place places[2 * kMaxLinks];
};

template <class Machine>
class SendRecv {
 public:
  GPUCOLL_INLINE SendRecv(Machine& machine, const Program& program, SendRecvState& state)
      : machine_(machine),
        program_(program),
        places_(state.places),
        channel_(machine.block()),
        peer_queues_(reinterpret_cast<const PeerQueue*>(program.spilled_body ? program.spilled_body
                                                                             : program.body)),
        messages_(reinterpret_cast<const Message*>(peer_queues_ + program.steps)) {}

  GPUCOLL_INLINE void run() {
    if (!program_.resume)
      each_own([&](const PeerQueue& queue, Place& place) { begin(queue, place); });
    Cursor::Phase phase = Cursor::Phase::done;
    for (SpinTimer timer; !machine_.all(look());) {
      const bool moved = move_chunks();
      if (moved) timer = {};
      if (!moved) machine_.relax();
      if (machine_.all(moved || machine_.thread() != 0 || timer.lasts(machine_, program_)))
        continue;
      phase = Cursor::Phase::steps;
      break;
    }
    leave(machine_, program_, {phase, 0, 0});
  }

 private:
  using Place = SendRecvState::Place;
  static constexpr int kWire = static_cast<int>(Protocol::simple);

  /// Each course has a thread that looks after it.
  template <class Visit>
  GPUCOLL_INLINE void each_own(Visit visit) {
    for (uint32_t i = machine_.thread(); i < program_.steps; i += machine_.threads()) {
      visit(peer_queues_[i], places_[i]);
    }
  }

  GPUCOLL_INLINE uint64_t& counter(const PeerQueue& queue) const {
    ChannelEnd& local = queue.link.local[channel_];
    return queue.sends ? local.sent[kWire] : local.received[kWire];
  }

  GPUCOLL_INLINE void begin(const PeerQueue& queue, Place& place) const {
    place = {{}, uint64_t{channel_} * queue.slot_bytes, 0, queue.end_message, 0};
    if (channel_ >= queue.channels) return;
    place.message = queue.first_message;
    place.ticket = counter(queue) + 1;
  }

  /// Hands on the chunks that have moved, and finds the next. Returns whether there are none.
  GPUCOLL_INLINE bool look() {
    bool finished = true;
    each_own([&](const PeerQueue& queue, Place& place) {
      if (place.bytes > 0) commit(queue, place);
      for (; place.message < queue.end_message && place.offset >= messages_[place.message].bytes;
           ++place.message) {
        place.offset = uint64_t{channel_} * queue.slot_bytes;
      }
      if (place.message == queue.end_message) return;
      finished = false;
      if (can_move(queue, place.ticket)) resolve(queue, place);
    });
    return finished;
  }

  GPUCOLL_INLINE bool can_move(const PeerQueue& queue, uint64_t ticket) {
    const ChannelEnd& local = queue.link.local[channel_];
    return queue.sends ? ticket <= machine_.load_credit(&local.freed[kWire]) + kFifoSlots
                       : Simple::can_receive(machine_, local, nullptr, ticket);
  }

  GPUCOLL_INLINE void resolve(const PeerQueue& queue, Place& place) const {
    const Message message = messages_[place.message];
    const uint64_t slot =
        (uint64_t{channel_} * kFifoSlots + place.ticket % kFifoSlots) * queue.slot_bytes;
    place.address[queue.sends ? 0 : 1] = message.address + place.offset;
    place.address[queue.sends ? 1 : 0] =
        (queue.sends ? queue.link.outbound : queue.link.inbound) + slot;
    const uint64_t left = message.bytes - place.offset;
    place.bytes = left < queue.slot_bytes ? left : queue.slot_bytes;
  }

  GPUCOLL_INLINE bool move_chunks() {
    bool moved = false;
    for (uint32_t i = 0; i < program_.steps; ++i) {
      if (places_[i].bytes == 0) continue;
      Simple::copy(
          machine_,
          {places_[i].address, nullptr, 1, 2, places_[i].bytes, {}, nullptr, nullptr, nullptr});
      moved = true;
    }
    return moved;
  }

  GPUCOLL_INLINE void commit(const PeerQueue& queue, Place& place) {
    ChannelEnd& remote = queue.link.remote[channel_];
    if (queue.sends) {
      Simple::publish(machine_, remote, place.ticket);
    } else {
      machine_.store_credit(&remote.freed[kWire], place.ticket);
    }
    counter(queue) = place.ticket++;
    place.offset += uint64_t{queue.channels} * queue.slot_bytes;
    place.bytes = 0;
  }

  Machine& machine_;
  const Program& program_;
  Place* const places_;
  const uint32_t channel_;
  const PeerQueue* const peer_queues_;
  const Message* const messages_;
};

}  // namespace gpucoll
