// Carries a file descriptor from one process to another of the same user, without waiting.
//
// It is a datagram socket with an abstract name, so nothing is left in the file system.
#pragma once

#include "backends/device.hpp"
#include "util/descriptor.hpp"

namespace gpucoll {

/// Failures throw `Error`.
class FdSocket {
 public:
  FdSocket();

  [[nodiscard]] IpcHandle address() const;
  void send(const IpcHandle& receiver, const Descriptor& descriptor) const;
  /// What that courier has sent already. All from anyone else is dropped.
  [[nodiscard]] Descriptor receive(const IpcHandle& sender) const;

 private:
  Descriptor socket_;
};

}  // namespace gpucoll
