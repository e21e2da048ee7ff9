#include "core/context/pml_proxy.hpp"

#include "transports/topology/topology.hpp"
#include "transports/ucx/limits.hpp"
#include "transports/ucx/ll_flags.hpp"
#include "util/hash.hpp"

namespace gpucoll {

PmlProxy::PmlProxy(PmlMailbox& mailbox, Network& network, const AddressBook& addresses,
                   Device& device, int numa, int nic_rate)
    : mailbox_(mailbox),
      network_(network),
      addresses_(addresses),
      arena_bytes_(net_arena_bytes(nic_rate)) {
  allocate_near(numa, [&] {
    counters_ = device.allocate_pinned(sizeof(ChannelEnd) * 2 * kMaxNetChannelsInAll);
    arena_ = device.allocate_pinned(arena_bytes_);
  });
}

Link PmlProxy::link(const LinkPlace& place, Protocol /*protocol*/, int channels,
                    uint32_t slot_bytes) const {
  return lay_out_link(place, counters_.get(), {arena_.get(), arena_bytes_}, channels, slot_bytes);
}

void PmlProxy::start(const Program& program, std::span<const Flow> flows, uint64_t tag) {
  program_ = &program;
  tag_ = tag;
  begun_ = Network::Clock::now();
  open_fifos(program, flows, [&](const Link& link, bool sends, uint32_t channel, ChunkOrder order) {
    fifos_.push_back({link, sends, channel, std::move(order)});
    for (uint64_t ticket = 1; is_ll() && ticket <= kFifoSlots; ++ticket)
      clear_ll_flags(slot(fifos_.back(), ticket), program.chunk_bytes);
  });
}

bool PmlProxy::progress() {
  for (Fifo& fifo : fifos_) {
    while (fifo.completed < fifo.begun && complete_chunk(fifo)) continue;
    while (fifo.next && begin_chunk(fifo, *fifo.next)) fifo.next = fifo.order.next();
  }
  std::erase_if(fifos_,
                [](const Fifo& fifo) { return !fifo.next && fifo.completed == fifo.begun; });
  if (fifos_.empty()) return true;
  // The PML would wait for a dead peer for ever, but UCX's connections notice it.
  if (const Fifo& fifo = fifos_[++turn_ % fifos_.size()]; fifo.completed < fifo.begun)
    network_.check(fifo.peers[(fifo.completed + 1) % kFifoSlots], Network::is_overdue(begun_));
  return false;
}

void PmlProxy::stop() {
  for (const Fifo& fifo : fifos_) {
    for (const std::shared_ptr<Transfer>& transfer : fifo.transfers) {
      if (transfer) transfer->state = Transfer::State::abandoned;
    }
  }
  fifos_.clear();
}

/// Returns false until the kernel has filled the next slot, or has freed it for a receive.
bool PmlProxy::begin_chunk(Fifo& fifo, const ChunkOrder::Next& chunk) {
  const uint64_t ticket = fifo.begun + 1;
  // This load pairs with the kernel's `publish`, or with its store of a credit.
  const uint64_t reached =
      counter(fifo.link.remote[fifo.channel], !fifo.sends).load(std::memory_order_acquire);
  // LL publishes nothing, so only the flags in the slot tell whether it is full.
  const uint64_t limit = !fifo.sends ? reached + kFifoSlots : is_ll() ? ticket : reached;
  if (ticket > std::min(limit, fifo.completed + kFifoSlots)) return false;

  std::byte* data = slot(fifo, ticket);
  std::shared_ptr<void> owner = arena_;
  if (is_ll()) {
    const uint32_t frames = LlFormat::frames(chunk.bytes);
    const auto packs = std::make_shared<std::vector<Pack>>(frames);
    if (fifo.sends && !strip_ll_flags(data, ticket, *packs)) return false;
    data = reinterpret_cast<std::byte*>(packs->data());
    owner = packs;
  }
  const auto transfer = std::make_shared<Transfer>(fifo.sends, addresses_.member_with(chunk.peer),
                                                   mix(tag_, fifo.channel),
                                                   std::span(data, chunk.bytes), std::move(owner));
  mailbox_.queue(fifo.transfers[ticket % kFifoSlots] = transfer);
  fifo.peers[ticket % kFifoSlots] = chunk.peer;
  fifo.begun = ticket;
  return true;
}

/// Hands the oldest chunk's slot to the kernel, if its transfer is complete.
bool PmlProxy::complete_chunk(Fifo& fifo) {
  const uint64_t ticket = fifo.completed + 1;
  const Transfer& transfer = *fifo.transfers[ticket % kFifoSlots];
  const Transfer::State state = transfer.state;
  if (state == Transfer::State::pending) return false;
  if (state == Transfer::State::failed) {
    throw Error(Error::Kind::remote, "Open MPI's PML has failed to {} {}",
                fifo.sends ? "send to" : "receive from",
                network_.name_of(fifo.peers[ticket % kFifoSlots]));
  }
  if (is_ll() && !fifo.sends) {
    add_ll_flags({reinterpret_cast<const Pack*>(transfer.data.data()),
                  LlFormat::frames(transfer.data.size())},
                 ticket, slot(fifo, ticket));
  }
  // This store pairs with the kernel's wait for a credit, and with its `can_receive`.
  counter(fifo.link.local[fifo.channel], fifo.sends).store(ticket, std::memory_order_release);
  fifo.completed = ticket;
  return true;
}

std::byte* PmlProxy::slot(const Fifo& fifo, uint64_t ticket) const {
  return slot_of(*program_, fifo.link, fifo.sends, fifo.channel, ticket);
}

std::atomic_ref<uint64_t> PmlProxy::counter(ChannelEnd& end, bool of_credits) const {
  return std::atomic_ref(of_credits ? end.freed[static_cast<int>(program_->protocol)]
                                    : end.published);
}

}  // namespace gpucoll
