// The Simple protocol: a slot holds only data, and the sender then publishes it with a counter.
// Zero-copy steps use this code too, as chunks with no slot among their operands.
#pragma once

#include "kernels/protocol/chunk.hpp"

namespace gpucoll {

struct Simple {
  static constexpr Protocol kProtocol = Protocol::simple;
  static constexpr bool kMulticasts = false;
  /// Only zero-copy has longer chunks. All blocks together then write more than L2 holds, and a
  /// copy is faster if L2 evicts its lines first.
  static constexpr uint32_t kLongestCachedBytes = 2 * kMiB;

  /// `published` is the counter as last read, which saves a poll while the sender is ahead.
  template <class Machine>
  static GPUCOLL_INLINE bool can_receive(Machine& machine, const ChannelEnd& local,
                                         const std::byte* /*slot*/, uint64_t ticket,
                                         uint64_t& published) {
    if (published < ticket)
      published = machine.load_acquire(&local.published);  // pairs with `publish`
    return published >= ticket;
  }

  template <class Machine>
  static GPUCOLL_INLINE void publish(Machine& machine, ChannelEnd& remote, uint64_t ticket) {
    machine.store_release(&remote.published, ticket);
  }

  template <class Machine>
  static GPUCOLL_INLINE bool move(Machine& machine, const Chunk& chunk) {
    if constexpr (Machine::kAverages) {
      if (chunk.formula.averages()) {
        with_real_type(chunk.formula.reducer.element,
                       [&]<class T>(T* /*type*/) { average<T>(machine, chunk); });
        return true;
      }
    }
    reduce_or_copy(machine, chunk);
    return true;
  }

  /// Moves any chunk except an average of floats.
  template <class Machine>
  static GPUCOLL_INLINE void reduce_or_copy(Machine& machine, const Chunk& chunk) {
    const uint32_t body = aligned_bytes(chunk);
    if (Machine::kWideAccumulates && chunk.formula.needs_wide_accumulate(chunk.sources)) {
      sweep<4, 2, true, WideAccumulate>(machine, chunk, 0, body);
      sweep<2, 1, false, WideAccumulate>(machine, chunk, body, chunk.bytes);
      return;
    }

    move_packs(machine, chunk, 0, body);
    sweep<2, 4, false>(machine, chunk, body, chunk.bytes);
  }

  /// Moves bytes [begin, end), which are aligned in all operands. It does no wide accumulation.
  template <class Machine>
  static GPUCOLL_INLINE void move_packs(Machine& machine, const Chunk& chunk, uint32_t begin,
                                        uint32_t end) {
    // A short chunk takes the shortest code, since the instruction cache is cold. Each other case
    // keeps 8 loads per thread in flight, however many sources there are. With 16 the kernel
    // spills.
    if (end <= begin + machine.threads() * sizeof(Pack)) {
      sweep<4, 1, true>(machine, chunk, begin, end);
    } else if (chunk.sources == 1 && end - begin > kLongestCachedBytes) {
      stream<1, true>(machine, chunk, begin, end);
    } else if (chunk.sources == 1) {
      stream<1>(machine, chunk, begin, end);
    } else if (chunk.sources == 2) {
      stream<2>(machine, chunk, begin, end);
    } else {
      sweep<4, 2, true>(machine, chunk, begin, end);
    }
  }

  /// Moves a chunk that has one source.
  template <class Machine>
  static GPUCOLL_INLINE void copy(Machine& machine, const Chunk& chunk) {
    const uint32_t body = aligned_bytes(chunk);
    stream<1>(machine, chunk, 0, body);
    sweep<1, 4, false>(machine, chunk, body, chunk.bytes);
  }

 protected:
  static GPUCOLL_INLINE uint32_t aligned_bytes(const Chunk& chunk) {
    return chunk.summary.aligned ? chunk.bytes & ~15U : 0;
  }

  /// Each case keeps 8 loads in flight, as in `move_packs`, if there are registers for that.
  template <class T, class Machine>
  static GPUCOLL_INLINE void average(Machine& machine, const Chunk& chunk) {
    const uint32_t body = aligned_bytes(chunk);
    if (sizeof(T) > 1 && chunk.sources == 2) {
      sweep<2, 4, true, Mean<T>>(machine, chunk, 0, body);
    } else {
      sweep<4, 2, true, Mean<T>>(machine, chunk, 0, body);
    }
    sweep<2, 1, false, Mean<T>>(machine, chunk, body, chunk.bytes);
  }

  /// Like `sweep`, for exactly `kSources` aligned sources. The addresses stay in registers, since a
  /// read of shared memory would queue behind the block's stores and delay the next loads.
  template <int kSources, bool kEvicts = false, class Machine>
  static GPUCOLL_INLINE void stream(Machine& machine, const Chunk& chunk, uint32_t begin,
                                    uint32_t end) {
    constexpr int kPacks = 8 / kSources;
    const std::byte* const from[] = {chunk.address[0], chunk.address[kSources - 1]};
    std::byte* const to[] = {chunk.address[kSources], chunk.address[chunk.operands - 1]};
    const uint32_t stride = machine.threads() * sizeof(Pack);
    for (uint32_t at = begin + machine.thread() * sizeof(Pack); at < end; at += stride * kPacks) {
      Pack packs[kSources][kPacks] = {};
      GPUCOLL_UNROLL
      for (int s = 0; s < kSources; ++s) load<true>(machine, from[s], at, stride, end, packs[s]);
      if constexpr (kSources == 2) {
        GPUCOLL_UNROLL
        for (int p = 0; p < kPacks; ++p)
          packs[0][p] = reduce(chunk.formula.reducer, packs[0][p], packs[1][p]);
      }
      store<true, kEvicts>(machine, to[0], at, stride, end, packs[0]);
      GPUCOLL_NO_UNROLL
      for (int d = kSources + 1; d < chunk.operands; ++d) {
        store<true, kEvicts>(machine, d == chunk.operands - 1 ? to[1] : chunk.address[d], at,
                             stride, end, packs[0]);
      }
    }
  }

  /// Moves bytes [begin, end). A thread takes `kPacks` packs from `kSources` sources at a time.
  template <int kSources, int kPacks, bool kAligned, class Accumulator = Pairwise, class Machine>
  static GPUCOLL_INLINE void sweep(Machine& machine, const Chunk& chunk, uint32_t begin,
                                   uint32_t end) {
    const uint32_t stride = machine.threads() * sizeof(Pack);
    for (uint32_t at = begin + machine.thread() * sizeof(Pack); at < end; at += stride * kPacks) {
      Accumulator sums[kPacks];
      GPUCOLL_NO_UNROLL
      for (int first = 0; first < chunk.sources; first += kSources) {
        Pack loaded[kSources][kPacks] = {};
        GPUCOLL_UNROLL
        for (int s = 0; s < kSources; ++s) {
          if (first + s >= chunk.sources) break;
          load<kAligned>(machine, chunk.address[first + s], at, stride, end, loaded[s]);
        }
        GPUCOLL_UNROLL
        for (int s = 0; s < kSources; ++s) {
          if (first + s >= chunk.sources) break;
          GPUCOLL_UNROLL
          for (int p = 0; p < kPacks; ++p) {
            sums[p].take(chunk.formula, kSources == 1 ? 0 : first + s, loaded[s][p]);
          }
        }
      }
      Pack result[kPacks];
      GPUCOLL_UNROLL
      for (int p = 0; p < kPacks; ++p) result[p] = sums[p].result(chunk.formula);
      GPUCOLL_NO_UNROLL
      for (int d = chunk.sources; d < chunk.operands; ++d) {
        store<kAligned>(machine, chunk.address[d], at, stride, end, result);
      }
    }
  }

  template <bool kAligned, int kPacks, class Machine>
  static GPUCOLL_INLINE void load(Machine& machine, const std::byte* buffer, uint32_t at,
                                  uint32_t stride, uint32_t end, Pack (&packs)[kPacks]) {
    GPUCOLL_UNROLL
    for (int p = 0; p < kPacks; ++p, at += stride) {
      if (at < end) {
        packs[p] = kAligned ? machine.load(buffer + at) : load_any(machine, buffer, at, end);
      }
    }
  }

  template <bool kAligned, bool kEvicts = false, int kPacks, class Machine>
  static GPUCOLL_INLINE void store(Machine& machine, std::byte* buffer, uint32_t at,
                                   uint32_t stride, uint32_t end, const Pack (&packs)[kPacks]) {
    GPUCOLL_UNROLL
    for (int p = 0; p < kPacks; ++p, at += stride) {
      if constexpr (!kAligned) {
        store_any(machine, buffer, at, end, packs[p]);
      } else if (at < end) {
        kEvicts ? machine.store_streaming(buffer + at, packs[p])
                : machine.store(buffer + at, packs[p]);
      }
    }
  }
};

}  // namespace gpucoll
