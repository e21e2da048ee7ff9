// The cost model: how long a route takes, from its plans' work and the hardware's rates.
#pragma once

#include "core/tuning/route.hpp"
#include "core/tuning/work.hpp"

namespace gpucoll {

/// From one kernel to the next on a stream, where a blocking call has its agreement.
inline constexpr double kStreamLaunchMicroseconds = 3;

/// In microseconds, for a call that all ranks make at once. It uses only operations that
/// IEEE 754 defines exactly, so all ranks get the same bits.
double estimate(const Route& route, const SelectionKey& selection, std::span<const RankWork> works);

/// One of a relay's messages, and how its course cuts it.
struct MessageCost {
  uint64_t bytes;
  uint32_t slot_bytes;
  int channels;
  bool remote;
  bool sent;
};

/// The same for a relay, as far as this rank can tell.
double estimate_sendrecv(std::span<const MessageCost> messages, const Hardware& hardware);

}  // namespace gpucoll
