// A process's way to those of other nodes. Connections are made on first use.
//
// It has two workers. The one for control messages is made in MPI_Init, so that its address goes
// out with Open MPI's own. The one for data has to wait until the GPU, and so the nearest NIC, is
// known; a receiver then tells each of its senders where that is.
#pragma once

#include <deque>
#include <unordered_map>

#include "transports/ucx/worker.hpp"

namespace gpucoll {

class Network {
 public:
  struct Message {
    uint64_t sender;
    Bytes body;
  };

  struct Traffic {
    uint64_t messages = 0;
    uint64_t bytes = 0;
  };

  /// `id` names this process among all, and `name` names it to people.
  Network(std::unique_ptr<Worker> control, uint64_t id, const std::string& name);

  [[nodiscard]] uint64_t id() const { return id_; }
  /// All that another process needs to reach this one.
  [[nodiscard]] const Bytes& contact() const { return contact_; }
  /// Notes another's contact, and returns its id.
  uint64_t meet(std::span<const std::byte> contact);
  [[nodiscard]] const std::string& name_of(uint64_t peer) const { return peers_.at(peer).name; }

  void tell(uint64_t peer, std::span<const std::byte> body);
  /// Adds what has come to `messages`.
  void listen();
  /// See `Worker::arm`.
  std::optional<int> arm() { return control_->arm(); }
  /// Throws, naming both ends, if a connection to a peer has failed.
  void check(uint64_t peer) const;

  /// See `Worker::uses`.
  [[nodiscard]] bool uses(const std::string& device) const { return control_->uses(device); }
  /// Null until it is opened.
  [[nodiscard]] Worker* data() const { return data_.get(); }
  void open_data(const std::string& devices);
  /// Lets a peer send chunks here.
  void invite(uint64_t peer);
  /// Whether a peer has done the same.
  bool may_send(uint64_t peer);
  Worker::Request send(uint64_t peer, uint64_t tag, const Worker::Memory& chunk);
  Worker::Request receive(uint64_t tag, const Worker::Memory& chunk);

  /// All that this process has sent, without UCX's own headers and messages.
  [[nodiscard]] const Traffic& traffic() const { return traffic_; }
  /// Grows with every message and chunk, in either direction.
  [[nodiscard]] uint64_t activity() const { return traffic_.messages + received_; }
  [[nodiscard]] int connected_peers() const;

  std::deque<Message> messages;

 private:
  enum class Kind : uint32_t { message, invitation };

  struct Peer {
    std::string name;
    Bytes control_address;
    Bytes data_address;
    bool knows_us = false;
    bool invited = false;
  };

  void post(uint64_t peer, Kind kind, std::span<const std::byte> body);

  uint64_t id_;
  std::string name_;
  std::unique_ptr<Worker> control_;
  std::unique_ptr<Worker> data_;
  Bytes contact_;
  std::unordered_map<uint64_t, Peer> peers_;
  Traffic traffic_;
  uint64_t received_ = 0;
};

}  // namespace gpucoll
