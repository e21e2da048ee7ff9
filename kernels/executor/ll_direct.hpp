// The ll_direct kernel: runs a small one-shot or two-shot plan over LL. It speaks the executor's
// protocol, so each rank may use either, except in a two-shot plan of several iterations, where the
// two send their chunks in different orders.
//
// The executor takes microseconds to interpret steps and operands. Here every peer has threads of
// its own, each of which sends one pack per iteration and waits for one, and in a two-shot plan
// then does so again with the sum. Nothing is committed until all packs have arrived, and sending a
// ticket twice does no harm, so a block that times out repeats the iteration when it resumes.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/protocol/ll.hpp"

namespace gpucoll {

/// A block's shared memory: what has arrived in each shot, by peer and frame.
struct LlDirectState {
  Pack arrived[2][kLlDirectPacks];
};

template <class Machine, int kShots>
class LlDirectShots {
 public:
  // NOLINTNEXTLINE(*-member-init): only the items in use are filled in
  GPUCOLL_INLINE LlDirectShots(Machine& machine, const Program& program, LlDirectState& state)
      : machine_(machine),
        program_(program),
        state_(state),
        channel_(machine.block()),
        frames_(program.chunk_bytes / sizeof(Pack)),
        peers_(program.steps) {
    each_item([&](const Item& item) {
      const ChannelEnd* local = item.work.link.local;
      item.counters = item.work.is_own()
                          ? Counters{}
                          : Counters{local[channel_].sent[kWire], local[channel_].received[kWire]};
    });
  }

  GPUCOLL_INLINE void run() {
    const uint32_t iterations = program_.rounds;
    uint32_t iteration = program_.resume ? program_.launch_state->cursors[channel_].iteration : 0;
    while (iteration < iterations && run_iteration(iteration)) {
      if (++iteration < iterations) machine_.barrier();
    }
    exit_block(
        machine_, program_,
        {iteration == iterations ? Cursor::Phase::done : Cursor::Phase::steps, iteration, 0});
  }

 private:
  static constexpr int kWire = static_cast<int>(Protocol::ll);
  static constexpr uint32_t kItemsPerThread = kLlDirectPacks / Machine::kMaxBlockThreads;

  /// The counters of a peer's link. Each thread keeps a copy, so that it loads them only once.
  struct Counters {
    uint64_t sent;
    uint64_t received;
  };

  /// One frame of one peer's chunk.
  struct Item {
    const PeerWork& work;
    uint32_t frame;
    uint32_t place;  ///< among the frames of all peers
    Counters& counters;
  };

  template <class Visit>
  GPUCOLL_INLINE void each_item(Visit visit) {
    const auto* works = reinterpret_cast<const PeerWork*>(program_.body);
    GPUCOLL_UNROLL
    for (uint32_t item = 0; item < kItemsPerThread; ++item) {
      const uint32_t place = machine_.thread() + item * machine_.threads();
      if (place >= peers_ * frames_) return;
      visit(Item{works[place >> machine_.log2(frames_)], place & (frames_ - 1), place,
                 counters_[item]});
    }
  }

  GPUCOLL_INLINE bool run_iteration(uint32_t iteration) {
    begin_ = (iteration * machine_.blocks() + channel_) * frames_ * sizeof(Pack);
    if (!run_shot<0>() || (kShots == 2 && !run_shot<1>())) return false;
    each_item([&](const Item& item) { commit(item); });
    return true;
  }

  /// The offset of the frame in the buffers of its `PeerWork`.
  [[nodiscard]] GPUCOLL_INLINE uint32_t offset(const Item& item) const {
    return begin_ + item.frame * sizeof(Pack);
  }

  /// The second shot returns to each peer as many bytes as the first brought from it.
  static GPUCOLL_INLINE uint32_t outgoing(const PeerWork& work, int shot) {
    return shot == 0 ? work.sent_bytes : work.received_bytes;
  }
  static GPUCOLL_INLINE uint32_t incoming(const PeerWork& work, int shot) {
    return outgoing(work, 1 - shot);
  }
  /// How many chunks, 0 or 1, this channel has of a message in this iteration.
  [[nodiscard]] GPUCOLL_INLINE uint32_t chunks(uint32_t bytes) const {
    return begin_ < bytes ? 1 : 0;
  }

  template <int kShot>
  GPUCOLL_INLINE bool run_shot() {
    bool arrived = true;
    each_item([&](const Item& item) { arrived = arrived && send<kShot>(item); });
    each_item([&](const Item& item) { arrived = arrived && receive<kShot>(item); });
    return machine_.all(arrived);
  }

  template <int kShot>
  GPUCOLL_INLINE Pack payload(const Item& item) {
    if (kShot == 1) return sum(item.frame, peers_);
    const Pack pack = load_any(machine_, item.work.from, offset(item), item.work.sent_bytes);
    return Machine::kWideAccumulates && program_.scaled == 0
               ? scaled(program_.reducer.element, program_.scale, pack)
               : pack;
  }

  /// Reduces one frame of the first shot over consecutive peers. `place` is that of the first peer.
  GPUCOLL_INLINE Pack sum(uint32_t place, uint32_t peers) {
    const Formula formula{program_.reducer, program_.scaled == 0 ? kScalesNothing : program_.scaled,
                          &program_.scale};
    const auto fold = [&](auto accumulator) {
      accumulator.take(formula, 0, state_.arrived[0][place]);
      GPUCOLL_NO_UNROLL
      for (uint32_t later = 1; later < peers; ++later)
        accumulator.take(formula, later, state_.arrived[0][place + later * frames_]);
      return accumulator.result(formula);
    };
    if constexpr (Machine::kAverages) {
      if (formula.averages()) {
        return with_real_type(formula.reducer.element,
                              [&]<class T>(T* /*type*/) { return fold(Mean<T>()); });
      }
    }
    return Machine::kWideAccumulates && formula.needs_wide_accumulate(peers)
               ? fold(WideAccumulate())
               : fold(Pairwise());
  }

  template <int kShot>
  GPUCOLL_INLINE bool send(const Item& item) {
    const PeerWork& work = item.work;
    if (chunks(outgoing(work, kShot)) == 0) return true;
    const auto freed = [&] {
      return machine_.load_credit(&work.link.local[channel_].freed[kWire]);
    };
    const uint64_t known_freed = work.is_own() ? 0 : freed();
    const Pack packs[] = {payload<kShot>(item)};
    if (work.is_own()) {
      state_.arrived[kShot][item.place] = packs[0];
      return true;
    }
    const uint64_t ticket = item.counters.sent + 1 + kShot * chunks(outgoing(work, 0));
    if (ticket > known_freed + kFifoSlots &&
        !await(machine_, program_, [&] { return ticket <= freed() + kFifoSlots; })) {
      return false;
    }
    std::byte* to = LlFormat::slot(work.link.outbound, channel_, ticket);
    const bool scrubs = LlFormat::scrubs(machine_, ticket);
    if (offset(item) < outgoing(work, kShot) || scrubs)
      LlFormat::send(machine_, to, item.frame, ticket, packs);
    if (scrubs) LlFormat::blank(machine_, to, ticket, frames_ + item.frame, frames_);
    return true;
  }

  template <int kShot>
  GPUCOLL_INLINE bool receive(const Item& item) {
    const PeerWork& work = item.work;
    if (work.is_own() || offset(item) >= incoming(work, kShot)) return true;
    const uint64_t ticket = item.counters.received + 1 + kShot * chunks(incoming(work, 0));
    const std::byte* from = LlFormat::slot(work.link.inbound, channel_, ticket);
    Pack& arrived = state_.arrived[kShot][item.place];
    return await(machine_, program_,
                 [&] { return LlFormat::poll(machine_, from, item.frame, ticket, arrived); });
  }

  GPUCOLL_INLINE void commit(const Item& item) {
    const PeerWork& work = item.work;
    const uint32_t bytes = incoming(work, kShots - 1);
    if (work.into != nullptr && offset(item) < bytes) {
      store_any(machine_, work.into, offset(item), bytes,
                kShots == 1 ? sum(item.place, work.reduces) : state_.arrived[1][item.place]);
    }
    const uint32_t sent = chunks(work.sent_bytes) + (kShots - 1) * chunks(work.received_bytes);
    const uint32_t received = kShots == 1 ? chunks(work.received_bytes) : sent;
    item.counters.sent += sent;
    item.counters.received += received;
    // The last frame's thread updates the link, as it is the likeliest to have had no data.
    if (item.frame != frames_ - 1 || work.is_own()) return;
    work.link.local[channel_].sent[kWire] = item.counters.sent;
    work.link.local[channel_].received[kWire] = item.counters.received;
    if (received > 0)
      machine_.store_credit(&work.link.remote[channel_].freed[kWire], item.counters.received);
  }

  Machine& machine_;
  const Program& program_;
  LlDirectState& state_;
  const uint32_t channel_;
  const uint32_t frames_;
  const uint32_t peers_;
  uint32_t begin_ = 0;  ///< the offset of this channel's chunk in this iteration
  Counters counters_[kItemsPerThread];
};

template <class Machine>
struct LlDirect {
  using State = LlDirectState;

  GPUCOLL_INLINE void run() {
    program.two_shots ? LlDirectShots<Machine, 2>(machine, program, state).run()
                      : LlDirectShots<Machine, 1>(machine, program, state).run();
  }

  Machine& machine;
  const Program& program;
  State& state;
};

}  // namespace gpucoll
