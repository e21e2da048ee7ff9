// Emulates a multicast object with IPC mappings, so that NVLS can be tested without an NVSwitch.

#include "transports/nvls/object.hpp"
#include "transports/p2p/p2p.hpp"

namespace gpucoll {
namespace {

class Emulated final : public MulticastObject {
 public:
  Emulated(Device& device, int index, uint64_t bytes)
      : transport_(device), index_(index), bytes_(bytes) {}

  IpcHandle open() override {
    own_ = transport_.create(bytes_, Transport::Contents::any);
    return own_.handle;
  }

  void create(std::span<const IpcHandle> /*addresses*/) override {}

  void join(std::span<const IpcHandle> addresses) override {
    for (int member = 0; member < std::ssize(addresses); ++member) {
      members_.push_back(member == index_ ? own_.memory
                                          : transport_.open(addresses[member], bytes_));
    }
  }

  NvlsBuffer bind() override {
    NvlsBuffer nvls_buffer{reinterpret_cast<uintptr_t>(own_.memory.get()), 0, 0, {}};
    for (const Storage& member : members_)
      nvls_buffer.emulated[nvls_buffer.members++] = member.get();
    return nvls_buffer;
  }

 private:
  P2pTransport transport_;
  int index_;
  uint64_t bytes_;
  Transport::LinkMemory own_;
  std::vector<Storage> members_;
};

}  // namespace

std::unique_ptr<MulticastObject> make_emulated_multicast(Device& device, int index,
                                                         uint64_t bytes) {
  return std::make_unique<Emulated>(device, index, bytes);
}

}  // namespace gpucoll
