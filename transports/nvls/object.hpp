// One group member's handle to a multicast object, with the memory that the member binds to it.
#pragma once

#include "backends/device.hpp"

namespace gpucoll {

/// A member calls each function, in order, only after all members have returned from the previous
/// one, so no call blocks. Failures throw `Error`, and the destructor undoes whatever was done.
class MulticastObject {
 public:
  /// The size of the NVLS buffer that holds the slots. An Allreduce of 8 ranks on 32 channels gets
  /// chunks of 56 KiB.
  static constexpr uint64_t kNvlsBufferBytes = 128 * kMiB;

  virtual ~MulticastObject() = default;

  /// Returns this member's address. `create` and `join` receive all members' addresses, in order.
  virtual IpcHandle open() = 0;
  /// Only the first member calls this.
  virtual void create(std::span<const IpcHandle> addresses) = 0;
  virtual void join(std::span<const IpcHandle> addresses) = 0;
  virtual NvlsBuffer bind() = 0;
};

/// Throws if this build or the driver has no multicast.
std::unique_ptr<MulticastObject> make_cuda_multicast(const DeviceInfo& device, int index,
                                                     int members, uint64_t bytes);

/// In the emulation, members map each other's memory, and kernels do the switch's work.
std::unique_ptr<MulticastObject> make_emulated_multicast(Device& device, int index, uint64_t bytes);

}  // namespace gpucoll
