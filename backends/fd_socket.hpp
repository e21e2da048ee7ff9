// Passes short messages and file descriptors to other processes of the same user. The Unix datagram
// socket has an abstract name, so nothing is left in the file system. Failures throw `Error`.
#pragma once

#include <chrono>

#include "backends/device.hpp"
#include "util/descriptor.hpp"

namespace gpucoll {

class FdSocket {
 public:
  struct Envelope {
    IpcHandle sender;
    Descriptor descriptor;  ///< -1 if the message had none
  };

  /// A send or a receive fails once it has blocked for `timeout`.
  explicit FdSocket(std::chrono::seconds timeout = {});

  /// Only the first eight bytes of an address are not zero.
  [[nodiscard]] IpcHandle address() const;
  void send(const IpcHandle& receiver, const Descriptor& descriptor,
            std::span<const std::byte> data = {}) const;
  /// Receives the next message that fills `data`, and drops those of other users.
  [[nodiscard]] Envelope receive_any(std::span<std::byte> data) const;
  /// Returns the descriptor of the next message from `sender`, and drops those of anyone else.
  [[nodiscard]] Descriptor receive(const IpcHandle& sender, std::span<std::byte> data = {}) const;

 private:
  Descriptor socket_;
};

}  // namespace gpucoll
