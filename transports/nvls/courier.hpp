// Carries a file descriptor from one process to another of the same user, without waiting.
//
// It is a datagram socket with an abstract name, so nothing is left in the file system.
#pragma once

#include <unistd.h>

#include <utility>

#include "kernels/device.hpp"

namespace gpucoll {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

/// Failures throw `Error`.
class Courier {
 public:
  Courier();

  [[nodiscard]] IpcHandle address() const;
  void send(const IpcHandle& receiver, const Descriptor& descriptor) const;
  /// What that courier has sent already. All from anyone else is dropped.
  [[nodiscard]] Descriptor receive(const IpcHandle& sender) const;

 private:
  Descriptor socket_;
};

}  // namespace gpucoll
