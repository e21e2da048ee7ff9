// The LL protocol: each 8-byte word, which is stored atomically, has 4 bytes of data and a flag.
#pragma once

#include "kernels/protocol/flagged.hpp"

namespace gpucoll {

struct LlFormat {
  static constexpr Protocol kProtocol = Protocol::ll;
  static constexpr int kPacks = 1;

  static GPUCOLL_INLINE uint32_t frames(uint32_t bytes) { return (bytes + 15) / 16; }
  static GPUCOLL_INLINE uint32_t offset(uint32_t frame, int /*pack*/) { return frame * 16; }

  static GPUCOLL_INLINE std::byte* slot(std::byte* slots, uint32_t channel, uint64_t ticket) {
    return slots + (channel * kFifoSlots + ticket % kFifoSlots) * kLlSlotBytes;
  }

  template <class Machine>
  static GPUCOLL_INLINE bool begun(Machine& machine, const std::byte* slot, uint64_t ticket) {
    return holds(machine.load_words(slot), flag(machine, ticket));
  }

  template <class Machine, class Part>
  static GPUCOLL_INLINE void fetch(Machine& machine, const std::byte* slot, uint32_t frame,
                                   Part (&parts)[2]) {
    parts[0].pack = machine.load_words(slot + offset(frame, 0));
    parts[1].pack = machine.load_words(slot + offset(frame, 0) + kHalfSlot);
  }

  template <class Machine, class Part>
  static GPUCOLL_INLINE bool arrived(Machine& machine, uint32_t /*frame*/, uint64_t ticket,
                                     const Part (&parts)[2]) {
    const uint32_t expected = flag(machine, ticket);
    return holds(parts[0].pack, expected) && holds(parts[1].pack, expected);
  }

  template <class Machine>
  static GPUCOLL_INLINE bool agree(Machine& /*machine*/, bool vote) {
    return vote;
  }

  template <class Part>
  static GPUCOLL_INLINE void strip_flags(uint32_t /*frame*/, Part (&parts)[2]) {
    parts[0].pack = {data(parts[0].pack), data(parts[1].pack)};
  }

  /// Polls a frame once. If it has arrived, stores its data in `pack` and returns true.
  template <class Machine>
  static GPUCOLL_INLINE bool poll(Machine& machine, const std::byte* slot, uint32_t frame,
                                  uint64_t ticket, Pack& pack) {
    typename Machine::LinePart parts[2];
    fetch(machine, slot, frame, parts);
    if (!arrived(machine, frame, ticket, parts)) return false;
    strip_flags(frame, parts);
    pack = parts[0].pack;
    return true;
  }

  template <class Machine>
  static GPUCOLL_INLINE void send(Machine& machine, std::byte* slot, uint32_t frame,
                                  uint64_t ticket, const Pack (&packs)[kPacks]) {
    const uint32_t mark = flag(machine, ticket);
    machine.store_words(slot + offset(frame, 0), flagged(packs[0].low, mark));
    machine.store_words(slot + offset(frame, 0) + kHalfSlot, flagged(packs[0].high, mark));
  }

  /// Whether this chunk must fill its slot. Flags wrap around, so a stale word that short chunks
  /// never overwrite would eventually match again. Each slot is therefore filled twice per wrap.
  template <class Machine>
  static GPUCOLL_INLINE bool scrubs(Machine& /*machine*/, uint64_t ticket) {
    constexpr uint32_t kHalfWrap = Machine::kFlagMask / 2;
    return (ticket & kHalfWrap) > kHalfWrap - kFifoSlots;
  }

  template <class Machine>
  static GPUCOLL_INLINE void blank(Machine& machine, std::byte* slot, uint64_t ticket,
                                   uint32_t first_frame, uint32_t stride) {
    GPUCOLL_NO_UNROLL
    for (uint32_t frame = first_frame; frame < frames(kLlChunkBytes); frame += stride) {
      send(machine, slot, frame, ticket, {Pack{}});
    }
  }

  /// Pads the slots for which `scrubs` holds. That is rare, so one thread for each FIFO is enough.
  template <class Machine>
  static GPUCOLL_INLINE void scrub(Machine& machine, const Chunk& chunk, uint32_t used_frames) {
    for (int d = chunk.sources + machine.thread(); d < chunk.operands; d += machine.threads()) {
      if (scrubs(machine, chunk.ticket[d]))
        blank(machine, chunk.address[d], chunk.ticket[d], used_frames, 1);
    }
  }

 private:
  /// A frame's two accesses lie half a slot apart, so that each is contiguous across a warp.
  static constexpr uint32_t kHalfSlot = kLlSlotBytes / 2;
  static constexpr uint64_t kDataMask = 0xffffffff;

  template <class Machine>
  static GPUCOLL_INLINE uint32_t flag(Machine& /*machine*/, uint64_t ticket) {
    return static_cast<uint32_t>(ticket) & Machine::kFlagMask;
  }

  static GPUCOLL_INLINE Pack flagged(uint64_t data, uint64_t flag) {
    return {(data & kDataMask) | flag << 32, data >> 32 | flag << 32};
  }

  static GPUCOLL_INLINE bool holds(Pack words, uint32_t flag) {
    return words.low >> 32 == flag && words.high >> 32 == flag;
  }

  static GPUCOLL_INLINE uint64_t data(Pack words) {
    return (words.low & kDataMask) | words.high << 32;
  }
};

using Ll = Flagged<LlFormat>;

}  // namespace gpucoll
