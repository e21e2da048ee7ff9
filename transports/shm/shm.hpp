// Windows in pinned shared host memory, for peers that cannot map each other's device memory.
#pragma once

#include "kernels/cpu/segment.hpp"
#include "transports/transport.hpp"

namespace gpucoll {

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(Device& device) : device_(device) {}

  Window create(uint64_t bytes) override {
    const Segment segment = Segment::create(bytes);
    return {pin(segment, bytes), Segment::handle_of(segment.id)};
  }

  Storage open(const IpcHandle& handle, uint64_t bytes) override {
    return pin(Segment::attach(Segment::id_in(handle), bytes), bytes);
  }

 private:
  Storage pin(const Segment& segment, uint64_t bytes) {
    // Members die in reverse, so the memory is unpinned before it is detached.
    struct Pinned {
      Storage host;
      Storage view;
    };
    const auto pinned =
        std::make_shared<Pinned>(Pinned{segment.memory, device_.pin(segment.memory.get(), bytes)});
    return {pinned, pinned->view.get()};
  }

  Device& device_;
};

}  // namespace gpucoll
