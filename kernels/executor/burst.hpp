// Runs a small direct plan over LL. It speaks the same protocol as the executor, and each rank may
// use either, except in a two-shot plan of several laps, whose chunks it sends in another order.
//
// A lone warp takes microseconds to walk through steps and operands. Here every peer has threads of
// its own, each of which sends one pack a lap and waits for one. In a two-shot plan it then does
// the same with the sum. Nothing is committed until all have arrived, and sending a ticket twice
// does no harm, so a block that gives up simply starts the lap over.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/protocol/ll.hpp"

namespace gpucoll {

/// A block's shared memory: what has arrived in each shot, by leg and frame.
struct BurstState {
  Pack arrived[2][kBurstPacks];
};

template <class Machine, int kShots>
class Burst {
 public:
  GPUCOLL_INLINE Burst(Machine& machine, const Program& program, BurstState& state)
      : machine_(machine),
        program_(program),
        state_(state),
        channel_(machine.block()),
        frames_(program.chunk_bytes / sizeof(Pack)),
        lap_(program.resume ? program.ledger->cursors[channel_].lap : 0) {}

  GPUCOLL_INLINE void run() {
    while (lap_ < program_.rounds && shoot<0>() && (kShots == 1 || shoot<1>())) {
      each_frame(
          [&](const Leg& leg, uint32_t frame, uint32_t place) { commit(leg, frame, place); });
      if (++lap_ < program_.rounds) machine_.barrier();
    }
    leave(machine_, program_,
          {lap_ == program_.rounds ? Cursor::Phase::done : Cursor::Phase::steps, lap_, 0});
  }

 private:
  static constexpr int kWire = static_cast<int>(Protocol::ll);

  /// On a GPU, each thread has one.
  template <class Visit>
  GPUCOLL_INLINE void each_frame(Visit visit) {
    const auto* legs = reinterpret_cast<const Leg*>(program_.body);
    GPUCOLL_NO_UNROLL
    for (uint32_t i = machine_.thread(); i < program_.legs * frames_; i += machine_.threads()) {
      visit(legs[i >> machine_.log2(frames_)], i & (frames_ - 1), i);
    }
  }

  /// Where a frame lies in a leg's buffers.
  [[nodiscard]] GPUCOLL_INLINE uint32_t offset(uint32_t frame) const {
    return (lap_ * program_.channels + channel_) * program_.chunk_bytes + frame * sizeof(Pack);
  }

  /// The second shot answers the first.
  static GPUCOLL_INLINE uint32_t outgoing(const Leg& leg, int shot) {
    return shot == 0 ? leg.sent_bytes : leg.received_bytes;
  }
  static GPUCOLL_INLINE uint32_t incoming(const Leg& leg, int shot) {
    return outgoing(leg, 1 - shot);
  }
  /// How many chunks of that many bytes this channel has in this lap.
  [[nodiscard]] GPUCOLL_INLINE uint32_t chunks(uint32_t bytes) const {
    return offset(0) < bytes ? 1 : 0;
  }

  template <int kShot>
  GPUCOLL_INLINE bool shoot() {
    bool arrived = true;
    each_frame([&](const Leg& leg, uint32_t frame, uint32_t place) {
      arrived = arrived && send<kShot>(leg, frame, state_.arrived[kShot][place]);
    });
    each_frame([&](const Leg& leg, uint32_t frame, uint32_t place) {
      arrived = arrived && receive<kShot>(leg, frame, state_.arrived[kShot][place]);
    });
    return machine_.all(arrived);
  }

  template <int kShot>
  GPUCOLL_INLINE Pack payload(const Leg& leg, uint32_t frame) {
    if (kShot == 1) return sum(frame, program_.legs);
    const Pack pack = load_any(machine_, leg.from, offset(frame), leg.sent_bytes);
    return Machine::kRefines && program_.scaled == 0
               ? scaled(program_.reducer.element, program_.scale, pack)
               : pack;
  }

  /// Of what the first shot has brought to a place, and to the same frame of the next legs.
  GPUCOLL_INLINE Pack sum(uint32_t place, uint32_t legs) {
    const Formula formula{program_.reducer, program_.scaled == 0 ? kScalesNothing : program_.scaled,
                          &program_.scale};
    const auto fold = [&](auto accumulator) {
      accumulator.take(formula, 0, state_.arrived[0][place]);
      GPUCOLL_NO_UNROLL
      for (uint32_t later = 1; later < legs; ++later)
        accumulator.take(formula, later, state_.arrived[0][place + later * frames_]);
      return accumulator.result(formula);
    };
    return Machine::kRefines && formula.is_refined(legs) ? fold(Refined()) : fold(Pairwise());
  }

  template <int kShot>
  GPUCOLL_INLINE bool send(const Leg& leg, uint32_t frame, Pack& arrived) {
    if (chunks(outgoing(leg, kShot)) == 0) return true;
    if (leg.is_own()) {
      arrived = payload<kShot>(leg, frame);
      return true;
    }
    const ChannelEnd& local = leg.link.local[channel_];
    const uint64_t ticket = local.sent[kWire] + 1 + kShot * chunks(outgoing(leg, 0));
    const uint64_t freed = machine_.load_credit(&local.freed[kWire]);
    const Pack packs[] = {payload<kShot>(leg, frame)};
    if (ticket > freed + kFifoSlots && !await(machine_, program_, [&] {
          return ticket <= machine_.load_credit(&local.freed[kWire]) + kFifoSlots;
        })) {
      return false;
    }
    std::byte* to = LlFormat::slot(leg.link.outbound, channel_, ticket);
    const bool scrubs = LlFormat::scrubs(machine_, ticket);
    if (offset(frame) < outgoing(leg, kShot) || scrubs)
      LlFormat::send(machine_, to, frame, ticket, packs);
    if (scrubs) LlFormat::blank(machine_, to, ticket, frames_ + frame, frames_);
    return true;
  }

  template <int kShot>
  GPUCOLL_INLINE bool receive(const Leg& leg, uint32_t frame, Pack& arrived) {
    if (leg.is_own() || offset(frame) >= incoming(leg, kShot)) return true;
    const uint64_t ticket =
        leg.link.local[channel_].received[kWire] + 1 + kShot * chunks(incoming(leg, 0));
    const std::byte* from = LlFormat::slot(leg.link.inbound, channel_, ticket);
    return await(machine_, program_,
                 [&] { return LlFormat::poll(machine_, from, frame, ticket, arrived); });
  }

  GPUCOLL_INLINE void commit(const Leg& leg, uint32_t frame, uint32_t place) {
    const uint32_t bytes = incoming(leg, kShots - 1);
    if (leg.into != nullptr && offset(frame) < bytes) {
      store_any(machine_, leg.into, offset(frame), bytes,
                kShots == 1 ? sum(place, leg.reduces) : state_.arrived[1][place]);
    }
    // The last frame's thread is the likeliest to have had nothing else to do.
    if (frame != frames_ - 1 || leg.is_own()) return;
    const uint32_t sent = chunks(leg.sent_bytes) + (kShots - 1) * chunks(leg.received_bytes);
    const uint32_t received = kShots == 1 ? chunks(leg.received_bytes) : sent;
    ChannelEnd& local = leg.link.local[channel_];
    if (sent > 0) local.sent[kWire] += sent;
    if (received > 0)
      machine_.store_credit(&leg.link.remote[channel_].freed[kWire],
                            local.received[kWire] += received);
  }

  Machine& machine_;
  const Program& program_;
  BurstState& state_;
  const uint32_t channel_;
  const uint32_t frames_;
  uint32_t lap_;
};

template <class Machine>
GPUCOLL_INLINE void run_burst(Machine& machine, const Program& program, BurstState& state) {
  program.two_shots ? Burst<Machine, 2>(machine, program, state).run()
                    : Burst<Machine, 1>(machine, program, state).run();
}

}  // namespace gpucoll
