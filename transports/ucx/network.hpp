// A process's way to those of other nodes. Connections are made on first use.
//
// The worker for control messages is made in MPI_Init, so that its address goes out with Open MPI's
// own. The data workers for data have to wait until the GPU, and so the nearest NIC, is known. A
// receiver then tells each of its senders where they are. Thread-safe.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "transports/ucx/data_worker.hpp"

namespace gpucoll {

/// What tells one set of data workers from another.
struct NicConfig {
  std::string devices;  ///< as the user has named them. If empty, those nearest to the GPU
  int traffic_class = 0;
  bool for_streams = false;

  friend auto operator<=>(const NicConfig&, const NicConfig&) = default;
};

class Network {
 public:
  using Clock = std::chrono::steady_clock;

  struct Message {
    uint64_t sender;
    Bytes body;
    bool alarming;
  };

  /// `id` names this process among all, and `name` names it to people.
  Network(std::unique_ptr<Worker> control, uint64_t id, const std::string& name);

  [[nodiscard]] uint64_t id() const { return id_; }
  /// All that another process needs to reach this one.
  [[nodiscard]] const Bytes& contact() const { return contact_; }
  /// Notes another's contact, and returns its id.
  uint64_t meet(std::span<const std::byte> contact);
  [[nodiscard]] const std::string& name_of(uint64_t peer) const;

  void tell(uint64_t peer, std::span<const std::byte> body);
  /// The same on connections of their own, since the alarm may be that a usual one has failed. It
  /// waits up to a second for them: the process may be about to end, and UCX 1.13 aborts a peer
  /// whose answer to a new connection is refused.
  void alarm(std::span<const uint64_t> peers, std::span<const std::byte> body);
  /// Takes in what has come.
  void listen();
  std::vector<Message> take_messages();
  /// See `Worker::arm`.
  std::optional<int> arm();
  /// Throws, naming both ends, if a connection to a peer has failed.
  ///
  /// TCP takes a quarter of an hour to give up on data that it has sent, but half a minute on a
  /// silent connection. So a peer that is `overdue` gets one of those. Its kernel answers for it,
  /// even while it is stopped.
  void check(uint64_t peer, bool overdue);
  static bool is_overdue(Clock::time_point awaited_since) {
    return Clock::now() - awaited_since > std::chrono::seconds(1);
  }
  [[noreturn]] void give_up_on(uint64_t peer, const char* failure) const;

  /// For what it knows of UCX's devices.
  [[nodiscard]] const Worker& control() const { return *control_; }

  /// Opens them on first use, on `devices`. They last as long as the network does, since a peer may
  /// yet be owed the end of a send.
  std::deque<DataWorker>& data_workers(const NicConfig& nic_config, const std::string& devices,
                                       bool with_cuda, int count);
  [[nodiscard]] bool has_data_workers() const;
  /// Whether an outlet's data workers have been opened, and cannot move device memory.
  [[nodiscard]] bool lacks_cuda(const NicConfig& nic_config) const;
  /// Over TCP, the end of a send that has completed may still be waiting for room in its socket,
  /// and its receiver may be what this process waits for. So whoever waits for long calls this.
  /// Returns false, and does nothing, if it has only just been called.
  bool drain();
  /// Tells a peer which data workers receive its chunks on an occasion, whose name both know.
  void invite(uint64_t peer, uint64_t occasion, const std::deque<DataWorker>& data_workers);
  /// Empty until that peer has done the same.
  [[nodiscard]] std::span<const Bytes> data_workers_of(uint64_t peer, uint64_t occasion);
  void forget(uint64_t occasion);

  [[nodiscard]] Worker::Traffic traffic() const;
  /// Grows with every message and chunk, in either direction.
  [[nodiscard]] uint64_t activity() const;
  /// Those that it has sent to or heard from.
  [[nodiscard]] int connected_peers() const;

 private:
  enum class Kind : uint32_t { message, invitation, alarm };

  struct Peer {
    std::string name;
    Bytes control_address;
    bool knows_us = false;
  };

  Worker* keepalives();
  void post(Worker& worker, uint64_t peer, Kind kind, std::span<const std::byte> body);

  uint64_t id_;
  std::string name_;
  std::unique_ptr<Worker> control_;
  std::unique_ptr<Worker> keepalives_;
  bool has_tried_keepalives_ = false;
  mutable std::recursive_mutex mutex_;
  std::map<NicConfig, std::deque<DataWorker>> data_workers_;
  std::set<NicConfig> without_cuda_;
  std::unordered_map<uint64_t, std::unordered_map<uint64_t, std::vector<Bytes>>>
      invitations_;  ///< by occasion and peer
  std::vector<Message> messages_;
  Clock::time_point drained_;
  Bytes contact_;
  std::unordered_map<uint64_t, Peer> peers_;
};

}  // namespace gpucoll
