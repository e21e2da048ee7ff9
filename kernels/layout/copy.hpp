// The copy kernel, which packs and unpacks derived datatypes. It never touches a datatype's gaps.
#pragma once

#include <cstring>

#include "kernels/layout/transfer.hpp"

namespace gpucoll {

/// A block's shared memory: a square tile, padded by one column to avoid bank conflicts.
struct CopyState {
  /// Narrow units get a larger tile, which keeps more bytes in flight.
  template <class Unit>
  static constexpr uint32_t kSide = sizeof(Unit) <= 4 ? 64 : 32;

  Pack tile[kSide<Pack> * (kSide<Pack> + 1)];
};

namespace copying {

/// Maps the offset of a packed byte to that byte's offset in the datatype's layout.
GPUCOLL_INLINE int64_t spread_offset(const Transfer& transfer, uint64_t packed) {
  const uint64_t element = packed / transfer.element_bytes;
  uint64_t within = packed - element * transfer.element_bytes;

  Run run = transfer.first_run;
  if (transfer.run_count > 1) {
    uint32_t low = 0;
    for (uint32_t high = transfer.run_count; high - low > 1;) {
      const uint32_t middle = low + (high - low) / 2;
      (transfer.runs[middle].packed_offset <= within ? low : high) = middle;
    }
    run = transfer.runs[low];
    within -= run.packed_offset;
  }
  const uint64_t block = within / run.bytes;
  const uint64_t row = run.rows > 1 ? block / run.count : 0;
  return static_cast<int64_t>(element) * transfer.extent + run.offset +
         static_cast<int64_t>(row) * run.row_stride +
         static_cast<int64_t>(block - row * run.count) * run.stride +
         static_cast<int64_t>(within - block * run.bytes);
}

template <class Unit>
GPUCOLL_INLINE Unit* locate(const Place& place, uint64_t packed, int64_t spread) {
  return reinterpret_cast<Unit*>(place.origin + (place.spread ? spread : packed));
}

template <class Unit, class Machine>
GPUCOLL_INLINE void copy_units(Machine& machine, const Transfer& transfer) {
  constexpr int kInFlight = 4;
  const bool spread = transfer.from.spread || transfer.to.spread;
  const uint64_t stride = uint64_t{machine.blocks()} * machine.threads() * sizeof(Unit);
  const uint64_t first = uint64_t{machine.block()} * machine.threads() + machine.thread();
  for (uint64_t at = transfer.begin + first * sizeof(Unit); at < transfer.end;
       at += stride * kInFlight) {
    Unit units[kInFlight] = {};
    Unit* to[kInFlight] = {};
    GPUCOLL_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const uint64_t packed = at + i * stride;
      if (packed >= transfer.end) break;
      const int64_t offset = spread ? spread_offset(transfer, packed) : 0;
      units[i] = *locate<const Unit>(transfer.from, packed, offset);
      to[i] = locate<Unit>(transfer.to, packed, offset);
    }
    GPUCOLL_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (at + i * stride < transfer.end) *to[i] = units[i];
    }
  }
}

/// Transposes through square tiles, so that a warp's loads and its stores are both contiguous.
template <class Unit, class Machine>
GPUCOLL_INLINE void transpose(Machine& machine, const Transfer& transfer, CopyState& state) {
  constexpr uint32_t kSide = CopyState::kSide<Unit>;
  static_assert(sizeof(Unit) * kSide * (kSide + 1) <= sizeof state.tile);
  constexpr uint32_t kEach = kSide * kSide / Machine::kCopyThreads;
  const Run& run = transfer.first_run;
  const uint64_t across = ceil_div(run.count, kSide);
  const uint64_t tiles = across * ceil_div(run.rows, kSide);
  for (uint64_t tile = machine.block(); tile < tiles; tile += machine.blocks()) {
    const uint64_t top = tile / across * kSide;
    const uint64_t left = tile % across * kSide;
    const uint32_t height = run.rows - top < kSide ? run.rows - top : kSide;
    const uint32_t width = run.count - left < kSide ? run.count - left : kSide;
    // Calls `visit(n, address, place in the tile)` for this thread's n-th unit of one side.
    const auto each_unit = [&](const Place& place, auto visit) {
      const auto line = static_cast<int64_t>(place.spread ? run.stride : run.count * sizeof(Unit));
      const uintptr_t corner =
          place.origin + (place.spread ? run.offset + left * line + top * sizeof(Unit)
                                       : top * line + left * sizeof(Unit));
      const uint32_t lines = place.spread ? width : height;
      const uint32_t length = place.spread ? height : width;
      const uint32_t first_line = machine.thread() / kSide;
      const uint32_t first_unit = machine.thread() % kSide;
      const uintptr_t first = corner + first_line * line + first_unit * sizeof(Unit);
      GPUCOLL_UNROLL
      for (uint32_t n = 0; n < kEach; ++n) {
        const uint32_t lines_on = n * Machine::kCopyThreads / kSide;
        const uint32_t units_on = n * Machine::kCopyThreads % kSide;
        if (first_line + lines_on >= lines || first_unit + units_on >= length) continue;
        const uint32_t down = place.spread ? first_unit + units_on : first_line + lines_on;
        const uint32_t right = place.spread ? first_line + lines_on : first_unit + units_on;
        visit(n, reinterpret_cast<Unit*>(first + lines_on * line)[units_on],
              reinterpret_cast<Unit*>(state.tile)[down * (kSide + 1) + right]);
      }
    };
    Unit loaded[kEach] = {};
    each_unit(transfer.from, [&](uint32_t n, Unit& memory, Unit&) { loaded[n] = memory; });
    each_unit(transfer.from, [&](uint32_t n, Unit&, Unit& held) { held = loaded[n]; });
    machine.barrier();
    each_unit(transfer.to, [](uint32_t, Unit& memory, Unit& held) { memory = held; });
    machine.barrier();
  }
}

template <class Unit, class Machine>
GPUCOLL_INLINE void copy_as(Machine& machine, const Transfer& transfer, CopyState& state) {
  if (transfer.transposes) return transpose<Unit>(machine, transfer, state);
  copy_units<Unit>(machine, transfer);
}

}  // namespace copying

template <class Machine>
GPUCOLL_INLINE void copy(Machine& machine, const Transfer& transfer, CopyState& state) {
  switch (transfer.unit) {
    case 16: return copying::copy_as<Pack>(machine, transfer, state);
    case 8: return copying::copy_as<uint64_t>(machine, transfer, state);
    case 4: return copying::copy_as<uint32_t>(machine, transfer, state);
    case 2: return copying::copy_as<uint16_t>(machine, transfer, state);
    default: return copying::copy_as<uint8_t>(machine, transfer, state);
  }
}

}  // namespace gpucoll
