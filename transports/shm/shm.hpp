// The transport that puts link memory in pinned shared host memory, for GPUs without peer access.
#pragma once

#include "backends/cpu/segment.hpp"
#include "transports/transport.hpp"

namespace gpucoll {

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(Device& device) : device_(device) {}

  LinkMemory create(uint64_t bytes, Contents /*contents*/) override {
    const Segment segment = Segment::create(bytes);
    return {device_.pin(segment.memory, bytes), Segment::handle_of(segment.id)};
  }

  Storage open(const IpcHandle& handle, uint64_t bytes) override {
    return device_.pin(Segment::attach(Segment::id_in(handle), bytes).memory, bytes);
  }

 private:
  Device& device_;
};

}  // namespace gpucoll
