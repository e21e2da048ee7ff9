// What the executor hands to a protocol: one chunk of one step, with its operands resolved.
#pragma once

#include <cstring>

#include "kernels/reduce/mean.hpp"

namespace gpucoll {

/// What the Simple protocol needs to know of all of a chunk's operands.
struct alignas(4) OperandSummary {
  bool aligned = false;   ///< every operand with data is aligned to a pack
  bool switched = false;  ///< an operand is a multicast address
  uint8_t signals_in = 0;
  uint8_t signals_out = 0;
};

struct Chunk {
  /// The sources, then the destinations, without signals. Each is an address in a buffer, or a FIFO
  /// slot.
  std::byte* const* address;
  /// For a slot, the chunk's sequence number on its FIFO, counted from one. Zero for a buffer.
  const uint64_t* ticket;
  int sources;
  int operands;
  OperandSummary summary;
  uint32_t bytes;
  Formula formula;
  const uint32_t* abort;
  const BoundOperand* operand;  ///< what each address was resolved from
  const NvlsBuffer* nvls_buffer;
  /// The size of all slots in the NVLS buffer: the distance to an average's second copy of a slot.
  uint32_t nvls_buffer_slots_bytes = 0;
};

GPUCOLL_INLINE bool aligned(const void* address, uintptr_t alignment) {
  return (reinterpret_cast<uintptr_t>(address) & (alignment - 1)) == 0;
}

GPUCOLL_OUTLINE Pack load_bytes(const std::byte* from, uint32_t bytes) {
  Pack pack{};
  GPUCOLL_UNROLL
  for (uint32_t i = 0; i < sizeof(Pack); ++i) {
    if (i < bytes) (i < 8 ? pack.low : pack.high) |= static_cast<uint64_t>(from[i]) << (i % 8 * 8);
  }
  return pack;
}

GPUCOLL_OUTLINE void store_bytes(std::byte* to, uint32_t bytes, Pack pack) {
  GPUCOLL_UNROLL
  for (uint32_t i = 0; i < sizeof(Pack); ++i) {
    if (i < bytes) to[i] = static_cast<std::byte>((i < 8 ? pack.low : pack.high) >> (i % 8 * 8));
  }
}

/// Loads the pack at `offset` of a buffer that ends at `end`, with the widest accesses that its
/// alignment allows. What lies past the end reads as zero.
template <class Machine>
GPUCOLL_INLINE Pack load_any(Machine& machine, const std::byte* buffer, uint32_t offset,
                             uint32_t end) {
  if (offset >= end) return {};
  const std::byte* from = buffer + offset;
  if (end - offset >= sizeof(Pack) && aligned(from, sizeof(Pack))) return machine.load(from);
  if (!aligned(from, 4) || end % 4 != 0) return load_bytes(from, end - offset);
  uint32_t words[4] = {};
  GPUCOLL_UNROLL
  for (uint32_t i = 0; i < 4; ++i) {
    if (offset + i * 4 < end) words[i] = machine.load_word(from + i * sizeof(uint32_t));
  }
  Pack pack;
  memcpy(&pack, words, sizeof(Pack));
  return pack;
}

template <class Machine>
GPUCOLL_INLINE void store_any(Machine& machine, std::byte* buffer, uint32_t offset, uint32_t end,
                              Pack pack) {
  if (offset >= end) return;
  std::byte* to = buffer + offset;
  if (end - offset >= sizeof(Pack) && aligned(to, sizeof(Pack))) return machine.store(to, pack);
  if (!aligned(to, 4) || end % 4 != 0) return store_bytes(to, end - offset, pack);
  uint32_t words[4];
  memcpy(words, &pack, sizeof(Pack));
  GPUCOLL_UNROLL
  for (uint32_t i = 0; i < 4; ++i) {
    if (offset + i * 4 < end) machine.store_word(to + i * sizeof(uint32_t), words[i]);
  }
}

}  // namespace gpucoll
