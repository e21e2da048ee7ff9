// A transport allocates link memory, which a peer's kernels write and this rank's kernels poll.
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

  enum class Contents : uint8_t { zeros, any };

  virtual ~Transport() = default;

  /// Allocates memory, which another process can map by passing the handle to `open`.
  virtual LinkMemory create(uint64_t bytes, Contents contents) = 0;
  virtual Storage open(const IpcHandle& handle, uint64_t bytes) = 0;
};

}  // namespace gpucoll
