// A transport makes memory that this rank's kernels poll and a peer's kernels write.
#pragma once

#include "backends/device.hpp"

namespace gpucoll {

enum class TransportKind : uint8_t { p2p, shm };
inline constexpr int kTransportKinds = 2;

class Transport {
 public:
  struct LinkMemory {
    Storage memory;
    IpcHandle handle;
  };

  virtual ~Transport() = default;

  /// Zeroed.
  virtual LinkMemory create(uint64_t bytes) = 0;
  /// Opens what another process created.
  virtual Storage open(const IpcHandle& handle, uint64_t bytes) = 0;
};

}  // namespace gpucoll
