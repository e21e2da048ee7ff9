// The addresses that processes exchange during MPI_Init. With them, a new team needs no message.
#pragma once

#include "core/control/shm_control.hpp"
#include "transports/ucx/network.hpp"

namespace gpucoll {

struct Address {
  ShmAddress shm;
  gpucoll_settings settings;
  uint64_t rules;    ///< A hash of the process's tuning file.
  bool has_backend;  ///< A process without a backend has no control segment.
  bool on_network;   ///< Its network id is then the nonce of `shm`.
};

class AddressBook {
 public:
  AddressBook(const gpucoll_comm_services& services, const Address& own, Network* network)
      : services_(services), network_(network) {
    published_ = Writer().value(own).field(network ? network->contact() : Bytes()).bytes;
  }

  [[nodiscard]] const Bytes& published() const { return published_; }

  /// Returns null for a process of another job, or one that runs without gpucoll.
  const Address* find(void* comm, int rank) {
    const uint64_t member = services_.member(comm, rank);
    if (const auto known = addresses_.find(member); known != addresses_.end())
      return &known->second;
    size_t size = 0;
    const std::shared_ptr<void> bytes(services_.address(comm, rank, &size), std::free);
    if (!bytes) return nullptr;
    Reader reader({static_cast<const std::byte*>(bytes.get()), size});
    const auto address = reader.value<Address>();
    if (address.on_network && network_ != nullptr) network_->add_peer(reader.field());
    members_[address.shm.nonce] = member;
    return &(addresses_[member] = address);
  }

  /// Returns the host's name for a process that has been found.
  [[nodiscard]] uint64_t member_with(uint64_t network_id) const { return members_.at(network_id); }

 private:
  const gpucoll_comm_services& services_;
  Network* network_;
  Bytes published_;
  std::unordered_map<uint64_t, Address> addresses_;
  std::unordered_map<uint64_t, uint64_t> members_;
};

}  // namespace gpucoll
