// A process's way to those of other nodes. Connections are made on first use.
//
// The worker for control messages is made in MPI_Init, so that its address goes out with Open MPI's
// own. The pumps for data have to wait until the GPU, and so the nearest NIC, is known. A receiver
// then tells each of its senders where they are.
#pragma once

#include <deque>
#include <unordered_map>

#include "transports/ucx/pump.hpp"

namespace gpucoll {

class Network {
 public:
  struct Message {
    uint64_t sender;
    Bytes body;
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
  [[noreturn]] void give_up_on(uint64_t peer, const char* failure) const;

  /// For what it knows of UCX's devices.
  [[nodiscard]] const Worker& control() const { return *control_; }

  /// Empty until they are opened.
  std::deque<Pump>& pumps() { return pumps_; }
  void open_pumps(const std::string& devices, int count);
  /// Over TCP, the end of a send that has completed may still be waiting for room in its socket,
  /// and its receiver may be what this process waits for. So whoever waits for long calls this.
  /// Returns false, and does nothing, if it has only just been called.
  bool drain();
  /// Tells a peer their addresses, unless it knows.
  void invite(uint64_t peer);
  /// Empty until that peer has done the same.
  [[nodiscard]] std::span<const Bytes> pumps_of(uint64_t peer) const {
    return peers_.at(peer).pumps;
  }

  [[nodiscard]] Worker::Traffic traffic() const;
  /// Grows with every message and chunk, in either direction.
  [[nodiscard]] uint64_t activity() const;
  /// Those that it has sent to or heard from.
  [[nodiscard]] int connected_peers() const;

  std::deque<Message> messages;

 private:
  enum class Kind : uint32_t { message, invitation };

  struct Peer {
    std::string name;
    Bytes control_address;
    std::vector<Bytes> pumps;
    bool knows_us = false;
    bool invited = false;
  };

  void post(uint64_t peer, Kind kind, std::span<const std::byte> body);

  uint64_t id_;
  std::string name_;
  std::unique_ptr<Worker> control_;
  std::deque<Pump> pumps_;
  std::chrono::steady_clock::time_point drained_;
  Bytes contact_;
  std::unordered_map<uint64_t, Peer> peers_;
};

}  // namespace gpucoll
