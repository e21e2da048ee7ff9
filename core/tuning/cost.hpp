// The cost model: how long a route takes, from its plans' work and the hardware's rates.
#pragma once

#include "core/tuning/route.hpp"
#include "core/tuning/work.hpp"

namespace gpucoll {

/// The gap between two kernels on a stream. A stream call pays it in place of the agreement.
inline constexpr double kStreamLaunchMicroseconds = 3;

/// The time in microseconds of a call that all ranks enter at once. The model uses only operations
/// that IEEE 754 defines exactly, so all ranks get the same bits.
double estimate(const Route& route, const SelectionKey& selection, std::span<const RankWork> works);

/// The thread blocks that keep a GPU's links busy, with a margin. The other SMs are left to the
/// application.
int channels_to_fill(const Links& links);

/// One message of a sendrecv kernel, and how it is cut into chunks.
struct MessageCost {
  uint64_t bytes;
  uint32_t slot_bytes;
  int channels;
  bool remote;
  bool sent;
};

/// The time in microseconds of a sendrecv kernel, from this rank's messages alone.
double estimate_sendrecv(std::span<const MessageCost> messages, const Hardware& hardware);

}  // namespace gpucoll
