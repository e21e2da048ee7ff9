// Windows in device memory, which peers map through CUDA IPC.
#pragma once

#include "transports/transport.hpp"

namespace gpucoll {

class P2pTransport final : public Transport {
 public:
  explicit P2pTransport(Device& device) : device_(device) {}

  Window create(uint64_t bytes) override {
    const Storage memory = device_.allocate(bytes);
    device_.zero(memory.get(), bytes);
    return {memory, device_.share({.base = reinterpret_cast<uintptr_t>(memory.get())})};
  }

  Storage open(const IpcHandle& handle, uint64_t /*bytes*/) override { return device_.map(handle); }

 private:
  Device& device_;
};

}  // namespace gpucoll
