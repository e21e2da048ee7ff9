// Passes a file descriptor to another process of the same user, without blocking. The Unix datagram
// socket has an abstract name, so nothing is left in the file system. Failures throw `Error`.
#pragma once

#include "backends/device.hpp"
#include "util/descriptor.hpp"

namespace gpucoll {

class FdSocket {
 public:
  FdSocket();

  [[nodiscard]] IpcHandle address() const;
  void send(const IpcHandle& receiver, const Descriptor& descriptor) const;
  /// Returns the descriptor that `sender` has already sent, and drops messages from anyone else.
  [[nodiscard]] Descriptor receive(const IpcHandle& sender) const;

 private:
  Descriptor socket_;
};

}  // namespace gpucoll
