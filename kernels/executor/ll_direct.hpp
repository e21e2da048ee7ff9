// Runs a small direct plan over LL. It speaks the same protocol as the executor, and each rank may
// use either, except in a two-shot plan of several iterations, whose chunks it sends in another
// order.
//
// A lone warp takes microseconds to walk through steps and operands. Here every peer has threads of
// its own, each of which sends one pack a iteration and waits for one. In a two-shot plan it then
// does the same with the sum. Nothing is committed until all have arrived, and sending a ticket
// twice does no harm, so a block that gives up simply starts the iteration over.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/protocol/ll.hpp"

namespace gpucoll {

/// A block's shared memory: what has arrived in each shot, by leg and frame.
struct LlDirectState {
  Pack arrived[2][kLlDirectPacks];
};

template <class Machine, int kShots, uint32_t kMaxBlockThreads>
class LlDirect {
 public:
  // NOLINTNEXTLINE(*-member-init): only the lanes in use are filled in
  GPUCOLL_INLINE LlDirect(Machine& machine, const Program& program, LlDirectState& state)
      : machine_(machine),
        program_(program),
        state_(state),
        channel_(machine.block()),
        frames_(program.chunk_bytes / sizeof(Pack)),
        direct_peers_(program.steps) {
    each_lane([&](const Lane& lane) {
      const ChannelEnd* local = lane.work.link.local;
      lane.tally = lane.work.is_own()
                       ? Tally{}
                       : Tally{local[channel_].sent[kWire], local[channel_].received[kWire]};
    });
  }

  GPUCOLL_INLINE void run() {
    const uint32_t iterations = program_.rounds;
    uint32_t iteration = program_.resume ? program_.launch_state->cursors[channel_].iteration : 0;
    while (iteration < iterations && run_iteration(iteration)) {
      if (++iteration < iterations) machine_.barrier();
    }
    leave(machine_, program_,
          {iteration == iterations ? Cursor::Phase::done : Cursor::Phase::steps, iteration, 0});
  }

 private:
  static constexpr int kWire = static_cast<int>(Protocol::ll);
  static constexpr uint32_t kLanes = kLlDirectPacks / kMaxBlockThreads;

  /// The counters of a leg's link. Each of the leg's threads keeps them, so none waits for them
  /// twice.
  struct Tally {
    uint64_t sent;
    uint64_t received;
  };

  /// One frame of one leg.
  struct Lane {
    const PeerWork& work;
    uint32_t frame;
    uint32_t place;  ///< among all legs' frames
    Tally& tally;
  };

  template <class Visit>
  GPUCOLL_INLINE void each_lane(Visit visit) {
    const auto* direct_peers = reinterpret_cast<const PeerWork*>(program_.body);
    GPUCOLL_UNROLL
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      const uint32_t place = machine_.thread() + lane * machine_.threads();
      if (place >= direct_peers_ * frames_) return;
      visit(Lane{direct_peers[place >> machine_.log2(frames_)], place & (frames_ - 1), place,
                 tallies_[lane]});
    }
  }

  GPUCOLL_INLINE bool run_iteration(uint32_t iteration) {
    begin_ = (iteration * machine_.blocks() + channel_) * frames_ * sizeof(Pack);
    if (!shoot<0>() || (kShots == 2 && !shoot<1>())) return false;
    each_lane([&](const Lane& lane) { commit(lane); });
    return true;
  }

  /// Where a lane's frame lies in its leg's buffers.
  [[nodiscard]] GPUCOLL_INLINE uint32_t offset(const Lane& lane) const {
    return begin_ + lane.frame * sizeof(Pack);
  }

  /// The second shot answers the first.
  static GPUCOLL_INLINE uint32_t outgoing(const PeerWork& work, int shot) {
    return shot == 0 ? work.sent_bytes : work.received_bytes;
  }
  static GPUCOLL_INLINE uint32_t incoming(const PeerWork& work, int shot) {
    return outgoing(work, 1 - shot);
  }
  /// How many chunks of that many bytes this channel has in this iteration.
  [[nodiscard]] GPUCOLL_INLINE uint32_t chunks(uint32_t bytes) const {
    return begin_ < bytes ? 1 : 0;
  }

  template <int kShot>
  GPUCOLL_INLINE bool shoot() {
    bool arrived = true;
    each_lane([&](const Lane& lane) { arrived = arrived && send<kShot>(lane); });
    each_lane([&](const Lane& lane) { arrived = arrived && receive<kShot>(lane); });
    return machine_.all(arrived);
  }

  template <int kShot>
  GPUCOLL_INLINE Pack payload(const Lane& lane) {
    if (kShot == 1) return sum(lane.frame, direct_peers_);
    const Pack pack = load_any(machine_, lane.work.from, offset(lane), lane.work.sent_bytes);
    return Machine::kRefines && program_.scaled == 0
               ? scaled(program_.reducer.element, program_.scale, pack)
               : pack;
  }

  /// Of what the first shot has brought to a place, and to the same frame of the next legs.
  GPUCOLL_INLINE Pack sum(uint32_t place, uint32_t direct_peers) {
    const Formula formula{program_.reducer, program_.scaled == 0 ? kScalesNothing : program_.scaled,
                          &program_.scale};
    const auto fold = [&](auto accumulator) {
      accumulator.take(formula, 0, state_.arrived[0][place]);
      GPUCOLL_NO_UNROLL
      for (uint32_t later = 1; later < direct_peers; ++later)
        accumulator.take(formula, later, state_.arrived[0][place + later * frames_]);
      return accumulator.result(formula);
    };
    if constexpr (Machine::kAverages) {
      if (formula.averages()) {
        return with_real_type(formula.reducer.element,
                              [&]<class T>(T* /*type*/) { return fold(Mean<T>()); });
      }
    }
    return Machine::kRefines && formula.needs_wide_accumulate(direct_peers) ? fold(WideAccumulate())
                                                                            : fold(Pairwise());
  }

  template <int kShot>
  GPUCOLL_INLINE bool send(const Lane& lane) {
    const PeerWork& work = lane.work;
    if (chunks(outgoing(work, kShot)) == 0) return true;
    const auto freed = [&] {
      return machine_.load_credit(&work.link.local[channel_].freed[kWire]);
    };
    const uint64_t known_freed = work.is_own() ? 0 : freed();
    const Pack packs[] = {payload<kShot>(lane)};
    if (work.is_own()) {
      state_.arrived[kShot][lane.place] = packs[0];
      return true;
    }
    const uint64_t ticket = lane.tally.sent + 1 + kShot * chunks(outgoing(work, 0));
    if (ticket > known_freed + kFifoSlots &&
        !await(machine_, program_, [&] { return ticket <= freed() + kFifoSlots; })) {
      return false;
    }
    std::byte* to = LlFormat::slot(work.link.outbound, channel_, ticket);
    const bool scrubs = LlFormat::scrubs(machine_, ticket);
    if (offset(lane) < outgoing(work, kShot) || scrubs)
      LlFormat::send(machine_, to, lane.frame, ticket, packs);
    if (scrubs) LlFormat::blank(machine_, to, ticket, frames_ + lane.frame, frames_);
    return true;
  }

  template <int kShot>
  GPUCOLL_INLINE bool receive(const Lane& lane) {
    const PeerWork& work = lane.work;
    if (work.is_own() || offset(lane) >= incoming(work, kShot)) return true;
    const uint64_t ticket = lane.tally.received + 1 + kShot * chunks(incoming(work, 0));
    const std::byte* from = LlFormat::slot(work.link.inbound, channel_, ticket);
    Pack& arrived = state_.arrived[kShot][lane.place];
    return await(machine_, program_,
                 [&] { return LlFormat::poll(machine_, from, lane.frame, ticket, arrived); });
  }

  GPUCOLL_INLINE void commit(const Lane& lane) {
    const PeerWork& work = lane.work;
    const uint32_t bytes = incoming(work, kShots - 1);
    if (work.into != nullptr && offset(lane) < bytes) {
      store_any(machine_, work.into, offset(lane), bytes,
                kShots == 1 ? sum(lane.place, work.reduces) : state_.arrived[1][lane.place]);
    }
    const uint32_t sent = chunks(work.sent_bytes) + (kShots - 1) * chunks(work.received_bytes);
    const uint32_t received = kShots == 1 ? chunks(work.received_bytes) : sent;
    lane.tally.sent += sent;
    lane.tally.received += received;
    // The last frame's thread is the likeliest to have had nothing else to do.
    if (lane.frame != frames_ - 1 || work.is_own()) return;
    work.link.local[channel_].sent[kWire] = lane.tally.sent;
    work.link.local[channel_].received[kWire] = lane.tally.received;
    if (received > 0)
      machine_.store_credit(&work.link.remote[channel_].freed[kWire], lane.tally.received);
  }

  Machine& machine_;
  const Program& program_;
  LlDirectState& state_;
  const uint32_t channel_;
  const uint32_t frames_;
  const uint32_t direct_peers_;
  uint32_t begin_ = 0;  ///< of this channel's chunk, in every leg of the iteration
  Tally tallies_[kLanes];
};

template <class Machine, uint32_t kMaxBlockThreads = Machine::kMaxBlockThreads>
GPUCOLL_INLINE void run_ll_direct(Machine& machine, const Program& program, LlDirectState& state) {
  program.two_shots ? LlDirect<Machine, 2, kMaxBlockThreads>(machine, program, state).run()
                    : LlDirect<Machine, 1, kMaxBlockThreads>(machine, program, state).run();
}

}  // namespace gpucoll
