// Runs a small one-shot plan over LL. It speaks the same protocol as the executor, and each rank
// may use either.
//
// A lone warp takes microseconds to walk through steps and operands. Here every peer has threads of
// its own, each of which sends one pack and waits for one. Nothing is committed until all have
// arrived, and sending a ticket twice does no harm, so a block that gives up simply starts over.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/protocol/ll.hpp"

namespace gpucoll {

/// A block's shared memory: what has arrived, by leg and frame.
struct BurstState {
  Pack arrived[kBurstPacks];
};

template <class Machine>
class Burst {
 public:
  GPUCOLL_INLINE Burst(Machine& machine, const Program& program, BurstState& state)
      : machine_(machine),
        program_(program),
        state_(state),
        channel_(machine.block()),
        frames_(program.chunk_bytes / sizeof(Pack)) {}

  GPUCOLL_INLINE void run() {
    bool done = program_.resume && program_.ledger->cursors[channel_].phase == Cursor::Phase::done;
    if (!done) {
      bool arrived = true;
      each_frame([&](const Leg& leg, uint32_t frame, Pack& pack) {
        arrived = arrived && send(leg, frame, pack);
      });
      each_frame([&](const Leg& leg, uint32_t frame, Pack& pack) {
        arrived = arrived && receive(leg, frame, pack);
      });
      done = machine_.all(arrived);
      if (done) {
        each_frame([&](const Leg& leg, uint32_t frame, Pack& pack) { commit(leg, frame, pack); });
      }
    }
    leave(machine_, program_, {done ? Cursor::Phase::done : Cursor::Phase::steps, 0, 0});
  }

 private:
  static constexpr int kWire = static_cast<int>(Protocol::ll);

  /// On a GPU, each thread has one.
  template <class Visit>
  GPUCOLL_INLINE void each_frame(Visit visit) {
    const auto* legs = reinterpret_cast<const Leg*>(program_.body);
    GPUCOLL_NO_UNROLL
    for (uint32_t i = machine_.thread(); i < program_.legs * frames_; i += machine_.threads()) {
      visit(legs[i >> machine_.log2(frames_)], i & (frames_ - 1), state_.arrived[i]);
    }
  }

  /// Where a frame lies in a leg's buffers.
  [[nodiscard]] GPUCOLL_INLINE uint32_t offset(uint32_t frame) const {
    return channel_ * program_.chunk_bytes + frame * sizeof(Pack);
  }

  [[nodiscard]] GPUCOLL_INLINE std::byte* slot(std::byte* slots, uint64_t ticket) const {
    return slots + (channel_ * kFifoSlots + ticket % kFifoSlots) * kLlSlotBytes;
  }

  GPUCOLL_INLINE Pack input(const Leg& leg, uint32_t frame) {
    const Pack pack = load_any(machine_, leg.from, offset(frame), leg.sent_bytes);
    return Machine::kRefines && program_.scaled == 0
               ? scaled(program_.reducer.element, program_.scale, pack)
               : pack;
  }

  template <class Accumulator>
  GPUCOLL_INLINE Pack fold(const Formula& formula, const Pack* arrived, int legs) {
    Accumulator sum;
    sum.take(formula, 0, *arrived);
    GPUCOLL_NO_UNROLL
    for (int later = 1; later < legs; ++later) sum.take(formula, later, arrived[later * frames_]);
    return sum.result(formula);
  }

  GPUCOLL_INLINE bool send(const Leg& leg, uint32_t frame, Pack& arrived) {
    if (offset(0) >= leg.sent_bytes) return true;
    if (leg.is_own()) {
      arrived = input(leg, frame);
      return true;
    }
    const ChannelEnd& local = leg.link.local[channel_];
    const uint64_t ticket = local.sent[kWire] + 1;
    const uint64_t freed = machine_.load_credit(&local.freed[kWire]);
    const Pack packs[] = {input(leg, frame)};
    if (ticket > freed + kFifoSlots && !await(machine_, program_, [&] {
          return ticket <= machine_.load_credit(&local.freed[kWire]) + kFifoSlots;
        })) {
      return false;
    }
    std::byte* to = slot(leg.link.outbound, ticket);
    const bool scrubs = LlFormat::scrubs(machine_, ticket);
    if (offset(frame) < leg.sent_bytes || scrubs)
      LlFormat::send(machine_, to, frame, ticket, packs);
    if (scrubs) LlFormat::blank(machine_, to, ticket, frames_ + frame, frames_);
    return true;
  }

  GPUCOLL_INLINE bool receive(const Leg& leg, uint32_t frame, Pack& arrived) {
    if (leg.is_own() || offset(frame) >= leg.received_bytes) return true;
    const uint64_t ticket = leg.link.local[channel_].received[kWire] + 1;
    const std::byte* from = slot(leg.link.inbound, ticket);
    typename Machine::LinePart parts[2];
    const bool came = await(machine_, program_, [&] {
      LlFormat::fetch(machine_, from, frame, parts);
      return LlFormat::arrived(machine_, frame, ticket, parts);
    });
    LlFormat::strip_flags(frame, parts);
    arrived = parts[0].pack;
    return came;
  }

  GPUCOLL_INLINE void commit(const Leg& leg, uint32_t frame, const Pack& arrived) {
    if (leg.into != nullptr && offset(frame) < leg.received_bytes) {
      const Formula formula{program_.reducer,
                            program_.scaled == 0 ? kScalesNothing : program_.scaled,
                            &program_.scale};
      const Pack result = Machine::kRefines && formula.is_refined(leg.reduces)
                              ? fold<Refined>(formula, &arrived, leg.reduces)
                              : fold<Pairwise>(formula, &arrived, leg.reduces);
      store_any(machine_, leg.into, offset(frame), leg.received_bytes, result);
    }
    // The last frame's thread is the likeliest to have had nothing else to do.
    if (frame != frames_ - 1 || leg.is_own()) return;
    ChannelEnd& local = leg.link.local[channel_];
    if (offset(0) < leg.sent_bytes) ++local.sent[kWire];
    if (offset(0) < leg.received_bytes) {
      machine_.store_credit(&leg.link.remote[channel_].freed[kWire], ++local.received[kWire]);
    }
  }

  Machine& machine_;
  const Program& program_;
  BurstState& state_;
  const uint32_t channel_;
  const uint32_t frames_;
};

}  // namespace gpucoll
