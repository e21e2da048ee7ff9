// What processes tell each other during MPI_Init. With it, making a team takes no message.
#pragma once

#include "core/control/shm_control.hpp"
#include "transports/ucx/network.hpp"

namespace gpucoll {

struct Address {
  ShmAddress shm;
  gpucoll_settings settings;
  uint64_t rules;    ///< the fingerprint of its tuning file
  bool has_backend;  ///< if not, it has no page
  bool on_network;   ///< there it goes by its page's nonce
};

class AddressBook {
 public:
  AddressBook(const gpucoll_comm_services& services, const Address& own, Network* network)
      : services_(services), network_(network) {
    published_ = Writer().value(own).field(network ? network->contact() : Bytes()).bytes;
  }

  [[nodiscard]] const Bytes& published() const { return published_; }

  /// Null for a process of another job, or one that runs without gpucoll.
  const Address* find(void* comm, int rank) {
    const uint64_t member = services_.member(comm, rank);
    if (const auto known = addresses_.find(member); known != addresses_.end())
      return &known->second;
    size_t size = 0;
    const std::shared_ptr<void> bytes(services_.address(comm, rank, &size), std::free);
    if (!bytes) return nullptr;
    Reader reader({static_cast<const std::byte*>(bytes.get()), size});
    const auto address = reader.value<Address>();
    if (address.on_network && network_ != nullptr) network_->meet(reader.field());
    return &(addresses_[member] = address);
  }

 private:
  const gpucoll_comm_services& services_;
  Network* network_;
  Bytes published_;
  std::unordered_map<uint64_t, Address> addresses_;
};

}  // namespace gpucoll
