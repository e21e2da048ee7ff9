// The NVLS protocol: Simple, with slots of an NVLS buffer among the operands. The switch reduces
// what is read at a multicast address, and copies what is written there. Links carry only signals.
#pragma once

#include "kernels/protocol/simple.hpp"
#include "kernels/reduce/switch_mean.hpp"

namespace gpucoll {

struct Multicast : Simple {
  static constexpr bool kMulticasts = true;

  /// The unicast and multicast addresses of a slot are aliases. PTX's memory model wants one alias
  /// fence anywhere between a write through one and an access through the other. A signal always
  /// lies between those two, so its sender fences, and no worker does.
  template <class Machine>
  static GPUCOLL_INLINE void publish(Machine& machine, ChannelEnd& remote, uint64_t ticket) {
    machine.fence_aliases();
    Simple::publish(machine, remote, ticket);
  }

  template <class Machine>
  static GPUCOLL_INLINE bool move(Machine& machine, const Chunk& chunk) {
    if (Machine::kAverages &&
        (chunk.formula.averages() || chunk.formula.scaled == kStagesAverage)) {
      move_average(machine, chunk);
    } else if (chunk.summary.switched) {
      through_switch(machine, chunk);
    } else {
      reduce_or_copy(machine, chunk);
    }
    return true;
  }

  template <class Machine>
  static GPUCOLL_INLINE void probe(Machine& machine, const NvlsBuffer& nvls_buffer, Probe& probe) {
    auto* own = reinterpret_cast<std::byte*>(nvls_buffer.own + probe.offset);
    Pack packs[] = {probe.pack};
    machine.fence_aliases();
    switch (probe.access) {
      case Probe::Access::store_own: machine.store(own, packs[0]); break;
      case Probe::Access::load_own: packs[0] = machine.load(own); break;
      case Probe::Access::store_to_all:
        store_to_all(machine, nvls_buffer, nvls_buffer.all + probe.offset, 0, 1, 1, packs);
        break;
      case Probe::Access::load_reduced:
        load_reduced(machine, nvls_buffer, probe.reducer, nvls_buffer.all + probe.offset, 0, 1, 1,
                     packs);
    }
    machine.fence_aliases();
    machine.fence_system();
    probe.pack = packs[0];
  }

 private:
  /// A slot holds whole packs, so the switch needs no special case for a chunk's end.
  template <class Machine>
  static GPUCOLL_INLINE void through_switch(Machine& machine, const Chunk& chunk) {
    constexpr int kPacks = Machine::kHasMultimem ? 8 : 4;  // emulation reads two members at a time
    const NvlsBuffer& nvls_buffer = *chunk.nvls_buffer;
    const uint32_t stride = machine.threads() * sizeof(Pack);
    const uint32_t end = chunk.bytes;
    for (uint32_t at = machine.thread() * sizeof(Pack); at < end; at += stride * kPacks) {
      Pack result[kPacks] = {};
      GPUCOLL_NO_UNROLL
      for (int s = 0; s < chunk.sources; ++s) {
        Pack loaded[kPacks] = {};
        if (is_multicast(chunk.operand[s])) {
          load_reduced(machine, nvls_buffer, in_switch(chunk.formula.reducer),
                       reinterpret_cast<uintptr_t>(chunk.address[s]), at, stride, end, loaded);
        } else {
          load<false>(machine, chunk.address[s], at, stride, end, loaded);
        }
        GPUCOLL_UNROLL
        for (int p = 0; p < kPacks; ++p) {
          result[p] = s == 0 ? loaded[p] : reduce(chunk.formula.reducer, result[p], loaded[p]);
        }
      }
      deliver(machine, chunk, at, stride, result);
    }
  }

  template <int kPacks, class Machine>
  static GPUCOLL_INLINE void deliver(Machine& machine, const Chunk& chunk, uint32_t at,
                                     uint32_t stride, const Pack (&packs)[kPacks]) {
    GPUCOLL_NO_UNROLL
    for (int d = chunk.sources; d < chunk.operands; ++d) {
      if (is_multicast(chunk.operand[d])) {
        store_to_all(machine, *chunk.nvls_buffer, reinterpret_cast<uintptr_t>(chunk.address[d]), at,
                     stride, chunk.bytes, packs);
      } else {
        store<false>(machine, chunk.address[d], at, stride, chunk.bytes, packs);
      }
    }
  }

  /// The switch has no 8-bit floats.
  template <class Machine>
  static GPUCOLL_INLINE void move_average(Machine& machine, const Chunk& chunk) {
    with_real_type(chunk.formula.reducer.element, [&]<class T>(T* /*type*/) {
      if constexpr (Machine::kAverages && sizeof(T) > 1) {
        chunk.formula.averages() ? average_through_switch<T>(machine, chunk)
                                 : stage_average<T>(machine, chunk);
      }
    });
  }

  /// Copies a chunk from one buffer to one slot, at both of `SwitchMean`'s scales.
  template <class T, class Machine>
  static GPUCOLL_INLINE void stage_average(Machine& machine, const Chunk& chunk) {
    using Switch = SwitchMean<T>;
    constexpr int kPacks = 4;
    const uint32_t stride = machine.threads() * sizeof(Pack);
    for (uint32_t at = machine.thread() * sizeof(Pack); at < chunk.bytes; at += stride * kPacks) {
      Pack loaded[kPacks] = {};
      load<false>(machine, chunk.address[0], at, stride, chunk.bytes, loaded);
      const auto stage = [&](std::byte* slot, Real<T> factor) {
        Pack packs[kPacks];
        GPUCOLL_UNROLL
        for (int p = 0; p < kPacks; ++p) packs[p] = Switch::times(loaded[p], factor);
        store<true>(machine, slot, at, stride, chunk.bytes, packs);
      };
      stage(chunk.address[1], Switch::kMagnified);
      stage(chunk.address[1] + chunk.nvls_buffer_slots_bytes, Switch::kShrunken);
    }
  }

  /// The source that the switch reduces is read first, while no accumulator holds registers.
  template <class T, class Machine>
  static GPUCOLL_INLINE void average_through_switch(Machine& machine, const Chunk& chunk) {
    constexpr int kPacks = 4;
    const uint32_t stride = machine.threads() * sizeof(Pack);
    int switched = 0;
    while (!is_multicast(chunk.operand[switched])) ++switched;
    for (uint32_t at = machine.thread() * sizeof(Pack); at < chunk.bytes; at += stride * kPacks) {
      Pack packs[kPacks] = {};
      load_mean<T>(machine, chunk, reinterpret_cast<uintptr_t>(chunk.address[switched]), at, stride,
                   packs);
      if (chunk.sources > 1) {
        Mean<T> means[kPacks];
        GPUCOLL_UNROLL
        for (int p = 0; p < kPacks; ++p) means[p].take(chunk.formula, switched, packs[p], true);
        GPUCOLL_NO_UNROLL
        for (int s = 0; s < chunk.sources; ++s) {
          if (s == switched) continue;
          load<false>(machine, chunk.address[s], at, stride, chunk.bytes, packs);
          GPUCOLL_UNROLL
          for (int p = 0; p < kPacks; ++p) means[p].take(chunk.formula, s, packs[p], false);
        }
        GPUCOLL_UNROLL
        for (int p = 0; p < kPacks; ++p) packs[p] = means[p].result(chunk.formula);
      }
      deliver(machine, chunk, at, stride, packs);
    }
  }

  /// The mean of what the node's ranks have staged.
  template <class T, int kPacks, class Machine>
  static GPUCOLL_INLINE void load_mean(Machine& machine, const Chunk& chunk, uintptr_t slot,
                                       uint32_t at, uint32_t stride, Pack (&means)[kPacks]) {
    using Switch = SwitchMean<T>;
    using Emulation = std::conditional_t<sizeof(T) < sizeof(float), Widening<T>, Pairwise>;
    const NvlsBuffer& nvls_buffer = *chunk.nvls_buffer;
    const auto mean_of = [&]<int kCount>(uintptr_t copy, Real<T> factor, uint32_t first,
                                         Pack(&packs)[kCount]) {
      Pack own[kCount] = {};
      load<true>(machine,
                 reinterpret_cast<const std::byte*>(copy - nvls_buffer.all + nvls_buffer.own),
                 first, stride, chunk.bytes, own);
      load_reduced<Emulation>(machine, nvls_buffer, {Encoding<T>::kElement, GPUCOLL_SUM}, copy,
                              first, stride, chunk.bytes, packs);
      GPUCOLL_UNROLL
      for (int p = 0; p < kCount; ++p)
        packs[p] = Switch::mean(packs[p], own[p], nvls_buffer.members, factor);
    };
    mean_of(slot, Switch::kMagnified, at, means);
    GPUCOLL_UNROLL
    for (int p = 0; p < kPacks; ++p, at += stride) {
      if (at >= chunk.bytes || Switch::all_finite(means[p])) continue;
      Pack second[1] = {};
      mean_of(slot + chunk.nvls_buffer_slots_bytes, Switch::kShrunken, at, second);
      means[p] = Switch::finite_or(means[p], second[0]);
    }
  }

  /// Loads the reduction of all members' slots. `Accumulator` serves only to emulate the switch.
  template <class Accumulator = Pairwise, int kPacks, class Machine>
  static GPUCOLL_INLINE void load_reduced(Machine& machine, const NvlsBuffer& nvls_buffer,
                                          Reducer reducer, uintptr_t slot, uint32_t at,
                                          uint32_t stride, uint32_t end, Pack (&packs)[kPacks]) {
    if constexpr (Machine::kHasMultimem) {
      machine.load_reduced(reducer, slot, at, stride, end, packs);
    } else {
      Accumulator sums[kPacks];
      const int members = nvls_buffer.members;
      GPUCOLL_NO_UNROLL
      for (int first = 0; first < members; first += 2) {
        Pack loaded[2][kPacks] = {};
        GPUCOLL_UNROLL
        for (int m = 0; m < 2; ++m) {
          if (first + m < members)
            load<true>(machine, nvls_buffer.emulated[first + m] + slot, at, stride, end, loaded[m]);
        }
        GPUCOLL_UNROLL
        for (int i = 0; i < 2 * kPacks; ++i) {
          if (first + i / kPacks < members)
            sums[i % kPacks].take({reducer}, first + i / kPacks, loaded[i / kPacks][i % kPacks]);
        }
      }
      GPUCOLL_UNROLL
      for (int p = 0; p < kPacks; ++p) packs[p] = sums[p].result({reducer});
    }
  }

  template <int kPacks, class Machine>
  static GPUCOLL_INLINE void store_to_all(Machine& machine, const NvlsBuffer& nvls_buffer,
                                          uintptr_t slot, uint32_t at, uint32_t stride,
                                          uint32_t end, const Pack (&packs)[kPacks]) {
    if constexpr (Machine::kHasMultimem) {
      machine.store_to_all(slot, at, stride, end, packs);
    } else {
      GPUCOLL_NO_UNROLL
      for (int member = 0; member < nvls_buffer.members; ++member)
        store<true>(machine, nvls_buffer.emulated[member] + slot, at, stride, end, packs);
    }
  }
};

}  // namespace gpucoll
