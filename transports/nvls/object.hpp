// One member's hold on a multicast object, and on the memory that it binds there.
#pragma once

#include "backends/device.hpp"

namespace gpucoll {

/// A member makes each call only after all have returned from the one before, so none blocks.
/// Failures throw `Error`, and destruction undoes whatever was done.
class MulticastObject {
 public:
  /// Of the window that holds slots.
  static constexpr uint64_t kNvlsBufferBytes = 16 * kMiB;

  /// What one member tells the others of itself.
  using Note = IpcHandle;

  virtual ~MulticastObject() = default;

  virtual Note open() = 0;
  /// Only on the first member. It has all members' notes, as has the next.
  virtual void create(std::span<const Note> notes) = 0;
  virtual void join(std::span<const Note> notes) = 0;
  virtual NvlsBuffer bind() = 0;
};

/// Throws if this build or the driver has no multicast.
std::unique_ptr<MulticastObject> make_cuda_multicast(const DeviceInfo& device, int index,
                                                     int members, uint64_t bytes);

/// The members map each other's memory, and kernels do the switch's work there.
std::unique_ptr<MulticastObject> make_emulated_multicast(Device& device, int index, uint64_t bytes);

}  // namespace gpucoll
