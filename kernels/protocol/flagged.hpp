// The code that LL and LL128 share. Their flags travel inside the data, so a receiver polls the
// slot itself and no fence is needed.
//
// A thread handles a slot in frames, each of two 16-byte accesses. `Format` says where a frame
// lies, which packs of the chunk it carries, and where its flags are.
#pragma once

#include "kernels/protocol/chunk.hpp"

namespace gpucoll {

template <class Format>
struct Flagged {
  static constexpr Protocol kProtocol = Format::kProtocol;
  static constexpr bool kMulticasts = false;

  /// Checks only the first flag. A sender finishes a chunk that it has begun without waiting for
  /// any kernel that has not begun its own, so polling for the other flags cannot deadlock.
  template <class Machine>
  static GPUCOLL_INLINE bool can_receive(Machine& machine, const ChannelEnd& /*local*/,
                                         const std::byte* slot, uint64_t ticket,
                                         uint64_t& /*published*/) {
    return Format::begun(machine, slot, ticket);
  }

  /// Returns false if the launch was aborted.
  template <class Machine>
  static GPUCOLL_INLINE bool move(Machine& machine, const Chunk& chunk) {
    if constexpr (Machine::kAverages) {
      if (chunk.formula.averages()) {
        return with_real_type(chunk.formula.reducer.element, [&]<class T>(T* /*type*/) {
          return move_with<Mean<T>>(machine, chunk);
        });
      }
    }
    return Machine::kWideAccumulates && chunk.formula.needs_wide_accumulate(chunk.sources)
               ? move_with<WideAccumulate>(machine, chunk)
               : move_with<Pairwise>(machine, chunk);
  }

 private:
  static constexpr int kBatch = 4;
  static constexpr uint32_t kPollsPerAbortCheck = 4096;

  template <class Accumulator, class Machine>
  static GPUCOLL_INLINE bool move_with(Machine& machine, const Chunk& chunk) {
    const uint32_t frames = Format::frames(chunk.bytes);
    for (uint32_t frame = machine.thread(); frame < frames; frame += machine.threads()) {
      Accumulator sums[Format::kPacks];
      GPUCOLL_NO_UNROLL
      for (int first = 0; first < chunk.sources; first += kBatch) {
        if (!accumulate(machine, chunk, frame, first, sums)) return false;
      }
      Pack result[Format::kPacks];
      GPUCOLL_UNROLL
      for (int p = 0; p < Format::kPacks; ++p) result[p] = sums[p].result(chunk.formula);
      GPUCOLL_NO_UNROLL
      for (int d = chunk.sources; d < chunk.operands; ++d) {
        if (chunk.ticket[d] != 0) {
          Format::send(machine, chunk.address[d], frame, chunk.ticket[d], result);
          continue;
        }
        GPUCOLL_UNROLL
        for (int p = 0; p < Format::kPacks; ++p) {
          store_any(machine, chunk.address[d], Format::offset(frame, p), chunk.bytes, result[p]);
        }
      }
    }
    Format::scrub(machine, chunk, frames);
    return true;
  }

  /// Reduces one frame of up to `kBatch` sources into `sums`. All loads are issued before any
  /// flag is looked at, so the batch costs one trip to memory.
  template <class Accumulator, class Machine>
  static GPUCOLL_INLINE bool accumulate(Machine& machine, const Chunk& chunk, uint32_t frame,
                                        int first, Accumulator (&sums)[Format::kPacks]) {
    typename Machine::LinePart loaded[kBatch][2] = {};
    for (uint32_t polls = 1;; ++polls) {
      GPUCOLL_UNROLL
      for (int s = 0; s < kBatch; ++s) {
        if (first + s < chunk.sources) fetch(machine, chunk, frame, first + s, loaded[s]);
      }
      bool arrived = true;
      GPUCOLL_UNROLL
      for (int s = 0; s < kBatch; ++s) {
        if (first + s >= chunk.sources || chunk.ticket[first + s] == 0) continue;
        arrived &= Format::arrived(machine, frame, chunk.ticket[first + s], loaded[s]);
      }
      if (Format::agree(machine, arrived)) break;
      if (polls % kPollsPerAbortCheck == 0 &&
          !Format::agree(machine, machine.load_signal(chunk.abort) == 0)) {
        return false;
      }
      machine.relax();
    }

    GPUCOLL_UNROLL
    for (int s = 0; s < kBatch; ++s) {
      if (first + s >= chunk.sources) break;
      if (chunk.ticket[first + s] != 0) Format::strip_flags(frame, loaded[s]);
      GPUCOLL_UNROLL
      for (int p = 0; p < Format::kPacks; ++p) {
        sums[p].take(chunk.formula, first + s, loaded[s][p].pack);
      }
    }
    return true;
  }

  template <class Machine>
  static GPUCOLL_INLINE void fetch(Machine& machine, const Chunk& chunk, uint32_t frame, int source,
                                   typename Machine::LinePart (&parts)[2]) {
    const std::byte* address = chunk.address[source];
    if (chunk.ticket[source] != 0) return Format::fetch(machine, address, frame, parts);
    GPUCOLL_UNROLL
    for (int p = 0; p < Format::kPacks; ++p) {
      parts[p].pack = load_any(machine, address, Format::offset(frame, p), chunk.bytes);
    }
  }
};

}  // namespace gpucoll
