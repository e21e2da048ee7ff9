// The LL128 protocol: 120 bytes of data and an 8-byte flag in each 128-byte line. It needs a link
// that delivers a line atomically. The flag is the chunk's 64-bit ticket, which never wraps.
//
// Eight lanes carry fifteen packs in two lines. Lanes 0 to 6 put one pack in each line. Lane 7
// splits its only pack between them, beside the flags, so no data moves between lanes.
#pragma once

#include "kernels/protocol/flagged.hpp"

namespace gpucoll {

struct Ll128Format {
  static constexpr Protocol kProtocol = Protocol::ll128;
  static constexpr int kPacks = 2;

  /// Rounds up to whole warps, because a warp votes on whether its lines have arrived.
  static GPUCOLL_INLINE uint32_t frames(uint32_t bytes) {
    constexpr uint32_t kWarpBytes = 32 / kLanes * kGroupBytes;
    return (bytes + kWarpBytes - 1) / kWarpBytes * 32;
  }

  static GPUCOLL_INLINE uint32_t offset(uint32_t frame, int pack) {
    if (pack == 1 && holds_flag(frame)) return UINT32_MAX;
    return frame / kLanes * kGroupBytes + pack * kLineBytes + frame % kLanes * 16;
  }

  template <class Machine>
  static GPUCOLL_INLINE bool begun(Machine& machine, const std::byte* slot, uint64_t ticket) {
    return machine.load_words(slot + kLineBytes - sizeof(Pack)).high == ticket;
  }

  template <class Machine, class Part>
  static GPUCOLL_INLINE void fetch(Machine& machine, const std::byte* slot, uint32_t frame,
                                   Part (&parts)[2]) {
    parts[0] = machine.load_line(slot + line(frame), frame % kLanes);
    parts[1] = machine.load_line(slot + line(frame) + kLineBytes, frame % kLanes);
  }

  template <class Machine, class Part>
  static GPUCOLL_INLINE bool arrived(Machine& machine, uint32_t frame, uint64_t ticket,
                                     const Part (&parts)[2]) {
    return machine.line_may_hold(parts[0], frame % kLanes, ticket) &&
           machine.line_may_hold(parts[1], frame % kLanes, ticket);
  }

  template <class Machine>
  static GPUCOLL_INLINE bool agree(Machine& machine, bool vote) {
    return machine.warp_all(vote);
  }

  template <class Part>
  static GPUCOLL_INLINE void strip_flags(uint32_t frame, Part (&parts)[2]) {
    if (holds_flag(frame)) parts[0].pack.high = parts[1].pack.low;
  }

  template <class Machine>
  static GPUCOLL_INLINE void send(Machine& machine, std::byte* slot, uint32_t frame,
                                  uint64_t ticket, const Pack (&packs)[kPacks]) {
    const bool flags = holds_flag(frame);
    const Pack first = flags ? Pack{packs[0].low, ticket} : packs[0];
    const Pack second = flags ? Pack{packs[0].high, ticket} : packs[1];
    machine.store_line(slot + line(frame), frame % kLanes, first);
    machine.store_line(slot + line(frame) + kLineBytes, frame % kLanes, second);
  }

  template <class Machine>
  static GPUCOLL_INLINE void scrub(Machine& /*machine*/, const Chunk& /*chunk*/,
                                   uint32_t /*used_frames*/) {}

 private:
  static constexpr uint32_t kLanes = 8;
  static constexpr uint32_t kLineBytes = 128;
  static constexpr uint32_t kGroupBytes = 240;

  static GPUCOLL_INLINE bool holds_flag(uint32_t frame) { return frame % kLanes == kLanes - 1; }
  static GPUCOLL_INLINE uint32_t line(uint32_t frame) { return frame / kLanes * 2 * kLineBytes; }
};

using Ll128 = Flagged<Ll128Format>;

}  // namespace gpucoll
