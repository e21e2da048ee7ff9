// NVLS: Simple, with slots in a multicast window among the operands. The switch reduces what is
// read there, and copies what is written. Links carry the signals, and only their counters move.
#pragma once

#include "kernels/protocol/simple.hpp"

namespace gpucoll {

struct Multicast : Simple {
  static constexpr bool kMulticasts = true;

  template <class Machine>
  static GPUCOLL_INLINE bool move(Machine& machine, const Chunk& whole) {
    const Chunk chunk = without_signals(whole);
    bool gathers = false;
    bool spreads = false;
    for (int i = 0; i < chunk.operands; ++i) {
      (i < chunk.sources ? gathers : spreads) |= is_multicast(chunk.operand[i]);
    }
    // The switch reads this rank's share too, which no signal has released.
    if (gathers) machine.fence_system();
    // The two views of the window are aliases. This pairs with the writer's fence below, through
    // its signal.
    machine.fence_aliases();
    if (gathers || spreads) {
      through_switch(machine, chunk);
    } else {
      Simple::move(machine, chunk);
    }
    machine.fence_aliases();
    return true;
  }

  template <class Machine>
  static GPUCOLL_INLINE void probe(Machine& machine, const Window& window, Probe& probe) {
    auto* own = reinterpret_cast<std::byte*>(window.own + probe.offset);
    Pack packs[] = {probe.pack};
    machine.fence_aliases();
    switch (probe.access) {
      case Probe::Access::store_own: machine.store(own, packs[0]); break;
      case Probe::Access::load_own: packs[0] = machine.load(own); break;
      case Probe::Access::store_to_all:
        spread(machine, window, window.all + probe.offset, 0, 1, 1, packs);
        break;
      case Probe::Access::load_reduced:
        gather(machine, window, probe.reducer, window.all + probe.offset, 0, 1, 1, packs);
    }
    machine.fence_aliases();
    machine.fence_system();
    probe.pack = packs[0];
  }

 private:
  static GPUCOLL_INLINE Chunk without_signals(Chunk chunk) {
    while (is_signal(chunk.operand[chunk.operands - 1])) --chunk.operands;
    for (; is_signal(chunk.operand[0]); --chunk.sources, --chunk.operands) {
      ++chunk.address;
      ++chunk.ticket;
      ++chunk.operand;
      if (chunk.formula.scaled < kScalesResult) --chunk.formula.scaled;
    }
    return chunk;
  }

  /// A slot holds whole packs, so the switch needs no special case for a chunk's end.
  template <class Machine>
  static GPUCOLL_INLINE void through_switch(Machine& machine, const Chunk& chunk) {
    constexpr int kPacks = 8;
    const Window& window = *chunk.window;
    const uint32_t stride = machine.threads() * sizeof(Pack);
    const uint32_t end = chunk.bytes;
    for (uint32_t at = machine.thread() * sizeof(Pack); at < end; at += stride * kPacks) {
      Pack result[kPacks] = {};
      GPUCOLL_NO_UNROLL
      for (int s = 0; s < chunk.sources; ++s) {
        Pack loaded[kPacks] = {};
        if (is_multicast(chunk.operand[s])) {
          gather(machine, window, in_switch(chunk.formula.reducer),
                 reinterpret_cast<uintptr_t>(chunk.address[s]), at, stride, end, loaded);
        } else {
          load<false>(machine, chunk.address[s], at, stride, end, loaded);
        }
        GPUCOLL_UNROLL
        for (int p = 0; p < kPacks; ++p) {
          result[p] = s == 0 ? loaded[p] : reduce(chunk.formula.reducer, result[p], loaded[p]);
        }
      }
      GPUCOLL_NO_UNROLL
      for (int d = chunk.sources; d < chunk.operands; ++d) {
        if (is_multicast(chunk.operand[d])) {
          spread(machine, window, reinterpret_cast<uintptr_t>(chunk.address[d]), at, stride, end,
                 result);
        } else {
          store<false>(machine, chunk.address[d], at, stride, end, result);
        }
      }
    }
  }

  template <int kPacks, class Machine>
  static GPUCOLL_INLINE void gather(Machine& machine, const Window& window, Reducer reducer,
                                    uintptr_t slot, uint32_t at, uint32_t stride, uint32_t end,
                                    Pack (&packs)[kPacks]) {
    if constexpr (Machine::kHasMultimem) {
      if (window.all != 0) return machine.load_reduced(reducer, slot, at, stride, end, packs);
    }
    GPUCOLL_UNROLL
    for (int p = 0; p < kPacks; ++p, at += stride) {
      GPUCOLL_NO_UNROLL
      for (int member = 0; member < window.members && at < end; ++member) {
        const Pack pack = machine.load(window.emulated[member] + slot + at);
        packs[p] = member == 0 ? pack : reduce(reducer, packs[p], pack);
      }
    }
  }

  template <int kPacks, class Machine>
  static GPUCOLL_INLINE void spread(Machine& machine, const Window& window, uintptr_t slot,
                                    uint32_t at, uint32_t stride, uint32_t end,
                                    const Pack (&packs)[kPacks]) {
    if constexpr (Machine::kHasMultimem) {
      if (window.all != 0) return machine.store_to_all(slot, at, stride, end, packs);
    }
    GPUCOLL_NO_UNROLL
    for (int member = 0; member < window.members; ++member) {
      store<true>(machine, window.emulated[member] + slot, at, stride, end, packs);
    }
  }
};

}  // namespace gpucoll
