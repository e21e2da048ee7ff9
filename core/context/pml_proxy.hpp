// Serves a device context's links to other nodes through Open MPI's PML, in place of UCX's `Proxy`.
// The slots lie in pinned host memory. All methods need the process's mutex.
#pragma once

#include "core/context/address_book.hpp"
#include "core/context/pml_mailbox.hpp"
#include "transports/ucx/flow.hpp"

namespace gpucoll {

class PmlProxy final : public CallProxy {
 public:
  PmlProxy(PmlMailbox& mailbox, Network& network, const AddressBook& addresses, Device& device,
           int numa, int nic_rate);
  ~PmlProxy() override { stop(); }

  [[nodiscard]] const std::string& describe() const override { return description_; }
  [[nodiscard]] Link link(const LinkPlace& place, Protocol protocol, int channels,
                          uint32_t slot_bytes) const override;
  void start(const Program& program, std::span<const Flow> flows, uint64_t tag) override;
  bool progress() override;
  void stop() override;

 private:
  using Transfer = PmlMailbox::Transfer;

  /// One direction of one channel of a link. The mailbox has the chunks from `completed` to
  /// `begun`.
  struct Fifo {
    Link link;
    bool sends;
    uint32_t channel;
    ChunkOrder order;
    std::optional<ChunkOrder::Next> next = order.next();
    uint64_t begun = 0;
    uint64_t completed = 0;
    std::array<std::shared_ptr<Transfer>, kFifoSlots> transfers{};
    std::array<uint64_t, kFifoSlots> peers{};
  };

  bool begin_chunk(Fifo& fifo, const ChunkOrder::Next& chunk);
  bool complete_chunk(Fifo& fifo);
  [[nodiscard]] bool is_ll() const { return program_->protocol == Protocol::ll; }
  [[nodiscard]] std::byte* slot(const Fifo& fifo, uint64_t ticket) const;
  [[nodiscard]] std::atomic_ref<uint64_t> counter(ChannelEnd& end, bool of_credits) const;

  PmlMailbox& mailbox_;
  Network& network_;
  const AddressBook& addresses_;
  const std::string description_ = "Open MPI's PML, slots in pinned host memory";
  uint64_t arena_bytes_;
  Storage arena_;
  Storage counters_;
  const Program* program_ = nullptr;
  uint64_t tag_ = 0;
  Network::Clock::time_point begun_;
  std::vector<Fifo> fifos_;
  size_t turn_ = 0;  ///< This picks the FIFO whose peer is checked for a broken connection.
};

}  // namespace gpucoll
