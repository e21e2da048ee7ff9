#include "transports/node_links.hpp"

#include <bit>

#include "util/error.hpp"

namespace gpucoll {

int NodeLinks::ll_channels(int ranks_on_node) {
  const auto ranks = static_cast<unsigned>(std::clamp(ranks_on_node, 2, 2 * kMaxRanks));
  return 2 * kMaxRanks / static_cast<int>(std::bit_ceil(ranks));
}

NodeLinks::NodeLinks(std::unique_ptr<Transport> transport, uint64_t key, Directory& directory,
                     uint64_t bulk_bytes, int ranks_on_node)
    : transport_(std::move(transport)),
      key_(key),
      directory_(directory),
      bulk_bytes_(bulk_bytes),
      slots_(uint64_t{kFifoSlots} * ll_channels(ranks_on_node)) {}

std::optional<Link> NodeLinks::link(const Peer& peer, Protocol protocol) {
  const bool bulk = protocol == Protocol::simple;
  Connection& connection = connections_[peer.key];
  if (!connection.inbound) connection.inbound = publish(peer.key, link_memory_bytes());
  if (bulk && !bulk_) bulk_ = publish(Directory::kEveryone, bulk_bytes_);

  if (!connection.outbound) connection.outbound = open(peer.directory, key_, link_memory_bytes());
  if (bulk && !connection.outbound_bulk) {
    connection.outbound_bulk = open(peer.directory, Directory::kEveryone, bulk_bytes_);
  }
  if (!connection.outbound || (bulk && !connection.outbound_bulk)) return std::nullopt;

  std::byte* inbound = connection.inbound.get();
  std::byte* outbound = connection.outbound.get();
  return Link{reinterpret_cast<ChannelEnd*>(inbound), reinterpret_cast<ChannelEnd*>(outbound),
              bulk ? bulk_.get() : inbound + slots_offset(protocol),
              bulk ? connection.outbound_bulk.get() : outbound + slots_offset(protocol)};
}

uint64_t NodeLinks::slots_offset(Protocol protocol) const {
  return kMaxChannels * sizeof(ChannelEnd) + (protocol == Protocol::ll ? 0 : slots_ * kLlSlotBytes);
}

uint64_t NodeLinks::link_memory_bytes() const {
  return slots_offset(Protocol::ll128) + slots_ * kLl128SlotBytes;
}

Storage NodeLinks::publish(uint64_t writer, uint64_t bytes) {
  const uint32_t count = directory_.count.load(std::memory_order_relaxed);
  if (count == Directory::kCapacity) {
    throw Error(Error::Kind::system, "a device context has links to more than {} peers", count);
  }
  const Transport::LinkMemory link_memory =
      transport_->create(bytes, writer == Directory::kEveryone ? Transport::Contents::any
                                                               : Transport::Contents::zeros);
  directory_.entries[count] = {writer, link_memory.handle};
  directory_.count.store(count + 1, std::memory_order_release);  // pairs with `open` on the peer
  return link_memory.memory;
}

Storage NodeLinks::open(const Directory& directory, uint64_t writer, uint64_t bytes) {
  const std::span entries(directory.entries, published(directory.count, Directory::kCapacity));
  for (const Directory::Entry& entry : entries) {
    if (entry.writer == writer) return transport_->open(entry.handle, bytes);
  }
  return nullptr;
}

}  // namespace gpucoll
