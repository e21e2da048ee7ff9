// The memory of a device context's calls whose chunks cross the network as control messages. See
// `MessageProxy`. It is allocated on first use, and one call at a time uses it.
#pragma once

#include <deque>

#include "backends/device.hpp"

namespace gpucoll {

class MessageLinks {
 public:
  /// An LL link with one channel. As within a node, its tickets go on from call to call, so the CPU
  /// has nothing to reset before a launch.
  struct End {
    Storage pinned;
    Storage device_counters;  ///< Only a link without credits has these.
    Link link;
    uint64_t sent = 0;      ///< The chunks that the CPU has taken from the kernel.
    uint64_t received = 0;  ///< The chunks that the CPU has given to the kernel.
  };

  explicit MessageLinks(Device& device) : device_(device) {}

  /// Returns a program's `position`-th link to other nodes. A call needs no credits if its chunks
  /// fit in the FIFOs. The counters then lie in device memory, which saves two trips over PCIe.
  const Link& link(int position, bool with_credits);
  End& end_of(const Link& link);
  /// Returns `kMaxSpeculativeBytes` of device memory, in which a kernel saves its output buffer.
  uintptr_t backup();

 private:
  End make_end(bool with_credits);

  Device& device_;
  std::deque<End> ends_;
  Storage backup_;
};

}  // namespace gpucoll
