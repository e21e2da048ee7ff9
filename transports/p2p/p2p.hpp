// The transport that puts link memory on the GPU, where peers map it through CUDA IPC.
#pragma once

#include <functional>
#include <utility>

#include "transports/transport.hpp"

namespace gpucoll {

class P2pTransport final : public Transport {
 public:
  /// `clear_addresses` closes the IPC mappings of freed buffers. It runs before link memory is
  /// shared or opened, since that memory may have the address of such a buffer.
  explicit P2pTransport(
      Device& device, std::function<void()> clear_addresses = [] {})
      : device_(device), clear_addresses_(std::move(clear_addresses)) {}

  LinkMemory create(uint64_t bytes, Contents contents) override {
    const Storage memory = device_.allocate(bytes);
    if (contents == Contents::zeros) device_.zero(memory.get(), bytes);
    clear_addresses_();
    return {memory, device_.share({.base = reinterpret_cast<uintptr_t>(memory.get())})};
  }

  Storage open(const IpcHandle& handle, uint64_t /*bytes*/) override {
    clear_addresses_();
    return device_.map(handle, nullptr);
  }

 private:
  Device& device_;
  std::function<void()> clear_addresses_;
};

}  // namespace gpucoll
