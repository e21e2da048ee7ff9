// An NVLS buffer: memory of the same size on each of a node's GPUs, and a multicast address at
// which the switch reaches all of it.
#pragma once

#include "kernels/program/base.hpp"

namespace gpucoll {

struct ChannelEnd;

/// A call divides the NVLS buffer into areas, each with `kFifoSlots` slots for each channel. Either
/// each rank writes its own copy of an area, and the area's owner reads their reduction; or the
/// owner writes all copies, and each other rank reads its own.
inline constexpr int kMaxAreas = 2 * kMaxRanks;

struct NvlsBuffer {
  uintptr_t own;  ///< the unicast address of this rank's copy
  uintptr_t all;  ///< the multicast address, or zero if the switch is emulated
  int members;
  std::byte* emulated[kMaxRanks];  ///< each member's copy, if the switch is emulated
};

/// An `NvlsBuffer` in device memory, and what the host must know of it to choose a kernel.
struct NvlsHandle {
  const NvlsBuffer* buffer;  ///< null if there is none
  bool emulated;
  ChannelEnd* own_signals;  ///< by channel: both ends of this rank's link to itself
};

/// The switch's reduction that gives the same bits as `reducer`, or an empty reducer if none does.
GPUCOLL_ANYWHERE constexpr Reducer in_switch(Reducer reducer) {
  if (reducer.op >= GPUCOLL_BAND && reducer.op <= GPUCOLL_BXOR) return {GPUCOLL_U64, reducer.op};
  const bool sums = reducer.op == GPUCOLL_SUM;
  if (!sums && reducer.op != GPUCOLL_MIN && reducer.op != GPUCOLL_MAX) return {};
  switch (reducer.element) {
    case GPUCOLL_I32: return sums ? Reducer{GPUCOLL_U32, GPUCOLL_SUM} : reducer;
    case GPUCOLL_I64: return sums ? Reducer{GPUCOLL_U64, GPUCOLL_SUM} : reducer;
    case GPUCOLL_U32:
    case GPUCOLL_U64: return reducer;
    // PTX does not say what the switch's minimum and maximum make of NaN or of -0.
    case GPUCOLL_BF16: return sums ? reducer : Reducer{};
    case GPUCOLL_F16:
    case GPUCOLL_COMPLEX_F16: return sums ? Reducer{GPUCOLL_F16, GPUCOLL_SUM} : Reducer{};
    case GPUCOLL_F32:
    case GPUCOLL_COMPLEX_F32: return sums ? Reducer{GPUCOLL_F32, GPUCOLL_SUM} : Reducer{};
    case GPUCOLL_F64:
    case GPUCOLL_COMPLEX_F64: return sums ? Reducer{GPUCOLL_F64, GPUCOLL_SUM} : Reducer{};
    default: return {};
  }
}

/// One access to one pack of an NVLS buffer, made by the self-test.
struct Probe {
  enum class Access : uint8_t { store_own, load_own, store_to_all, load_reduced };

  Pack pack;
  uint32_t offset;
  Access access;
  Reducer reducer;
};

struct ProbeBatch {
  NvlsHandle nvls;
  Probe* probes;  ///< in pinned memory
  uint32_t count;
};

}  // namespace gpucoll
