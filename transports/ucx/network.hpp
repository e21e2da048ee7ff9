// A process's connections to the processes of other nodes, made on first use. It is thread-safe.
//
// The worker for control messages is created in MPI_Init, so that its address travels in the modex.
// The data workers are created later, once the GPU and hence the nearest NIC is known. Two ranks
// announce their data workers to each other before their first chunk.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "transports/ucx/announcement.hpp"
#include "transports/ucx/data_worker.hpp"

namespace gpucoll {

/// The key of a set of data workers.
struct NicConfig {
  std::string devices;  ///< the user's list of NICs; if empty, those nearest to the GPU
  int traffic_class = 0;
  bool for_streams = false;
  /// The proxy has peers with only TCP, and so host slots. It has the data workers of the usual
  /// one.
  bool with_tcp_peers = false;

  friend auto operator<=>(const NicConfig&, const NicConfig&) = default;
};

class Network {
 public:
  using Clock = std::chrono::steady_clock;

  struct Message {
    uint64_t sender;
    Bytes body;
    bool is_error;  ///< sent by `send_error`
  };

  /// A message for diagnostics. It waits under its topic, and never reaches `take_messages`.
  struct Note {
    uint64_t sender;
    Bytes body;
    Clock::time_point arrived;
  };

  /// `id` identifies this process in the job, and `name` describes it in error messages.
  Network(std::unique_ptr<Worker> control, uint64_t id, const std::string& name, int job_size = 1);

  [[nodiscard]] uint64_t id() const { return id_; }
  [[nodiscard]] int job_size() const { return job_size_; }
  /// Returns this process's id, name and control address, serialized for a peer's `add_peer`.
  [[nodiscard]] const Bytes& contact() const { return contact_; }
  /// Records another process's `contact`, and returns that process's id.
  uint64_t add_peer(std::span<const std::byte> contact);
  [[nodiscard]] const std::string& name_of(uint64_t peer) const;

  /// Sends a control message.
  void send_message(uint64_t peer, std::span<const std::byte> body);
  /// Sends an error on separate connections, since the error may be that the usual one has failed.
  /// Waits up to a second for delivery: this process may be about to exit, and UCX 1.13 aborts a
  /// peer whose reply to a new connection is refused.
  void send_error(std::span<const uint64_t> peers, std::span<const std::byte> body);
  /// Progresses the control worker, and queues the messages that have arrived.
  void poll();
  std::vector<Message> take_messages();
  void send_note(uint64_t peer, uint64_t topic, std::span<const std::byte> body);
  /// Polls, and returns a topic's notes in order. Notes that nobody takes are dropped in time.
  std::vector<Note> take_notes(uint64_t topic);
  /// Returns whether a control message or a note has yet to leave this process.
  [[nodiscard]] bool is_sending();
  /// Returns whether the connection for control messages to a peer has failed.
  [[nodiscard]] bool has_lost(uint64_t peer);
  /// See `Worker::arm`.
  std::optional<int> arm();
  /// Throws, naming both ends, if a connection to a peer has failed.
  /// TCP gives up on unacknowledged data after 15 minutes, but on an idle connection after half a
  /// minute, by keepalive. So an `overdue` peer gets an idle connection. The peer's operating
  /// system answers the probes, so a peer that is merely stopped does not count as failed.
  /// With RDMA such a peer gets an empty message now and then, which its NIC acknowledges.
  void check(uint64_t peer, bool overdue);
  static bool is_overdue(Clock::time_point awaited_since) {
    return Clock::now() - awaited_since > std::chrono::seconds(1);
  }
  [[noreturn]] void throw_unreachable(uint64_t peer, const char* failure) const;

  /// Callers query this worker about UCX's devices.
  [[nodiscard]] const Worker& control() const { return *control_; }

  /// Calls `make` on first use. The workers live as long as the network, since the tail of a
  /// completed send may still be waiting in one of them.
  std::deque<DataWorker>& data_workers(const NicConfig& nic_config,
                                       const std::function<std::deque<DataWorker>()>& make);
  [[nodiscard]] bool has_data_workers() const;
  /// Over TCP, the tail of a completed send may still be waiting for room in its socket, while this
  /// process waits for the receiver. So every long wait calls this to progress the idle workers.
  /// Returns false, and does nothing, if the previous call was only just made.
  bool drain();
  void announce(uint64_t peer, uint64_t proxy_id, const Announcement& announcement);
  /// Returns how many data workers a peer's proxy has, or zero if it has announced none.
  [[nodiscard]] uint32_t count_data_workers(uint64_t peer, uint64_t proxy_id);
  /// Returns what a peer's proxy has announced for one data worker, with all the keys so far.
  [[nodiscard]] std::optional<Announcement> announcement(uint64_t peer, uint64_t proxy_id,
                                                         uint32_t index, bool is_fallback);
  void forget(uint64_t proxy_id);

  [[nodiscard]] Worker::Traffic traffic() const;
  /// Returns a counter that grows with every message and chunk, in either direction.
  [[nodiscard]] uint64_t activity() const;
  /// Counts the peers that this process has sent to or received from.
  [[nodiscard]] int connected_peers() const;

 private:
  enum class Kind : uint32_t { message, announcement, send_error, note };

  struct Peer {
    std::string name;
    Bytes control_address;
    bool knows_us = false;
    Clock::time_point probed{};
  };

  Worker* keepalives();
  void probe(uint64_t peer);
  void record(uint64_t peer, std::span<const std::byte> announcement);
  void keep_note(uint64_t sender, std::span<const std::byte> note);
  void post(Worker& worker, uint64_t peer, Kind kind, std::span<const std::byte> body);

  uint64_t id_;
  std::string name_;
  int job_size_;
  std::unique_ptr<Worker> control_;
  std::unique_ptr<Worker> keepalives_;
  bool has_tried_keepalives_ = false;
  mutable std::recursive_mutex mutex_;
  std::map<NicConfig, std::deque<DataWorker>> data_workers_;
  std::unordered_map<uint64_t, std::unordered_map<uint64_t, std::vector<Announcement>>>
      announcements_;  ///< by proxy id and peer
  std::vector<Message> messages_;
  std::unordered_map<uint64_t, std::vector<Note>> notes_;  ///< by topic
  Clock::time_point drained_;
  Bytes contact_;
  std::unordered_map<uint64_t, Peer> peers_;
};

}  // namespace gpucoll
