// A chunk queue is the CPU's end of one direction of one channel of a network link. To the kernel
// it looks like any peer: it frees the slots that it has sent, and publishes those it has received.
//
// Every chunk ends with one tagged message, and a pair's messages on a channel match in order. That
// message carries the data, or else is empty and signals that a put is complete.
#pragma once

#include <atomic>

#include "backends/device.hpp"
#include "transports/ucx/flow.hpp"
#include "transports/ucx/worker.hpp"

namespace gpucoll {

class Port;
struct PeerPath;
struct Regions;

/// The state that all chunk queues of one call share.
struct ProxyOp {
  const Program* program = nullptr;
  uint64_t tag = 0;
  uint64_t own_id = 0;
  Device* device = nullptr;
  const Regions* regions = nullptr;
  const std::byte* ll_slots = nullptr;
  bool device_slots = false;
  bool may_copy = true;     ///< see `ProxySetup::slots_for`
  bool reads_back = false;  ///< see `ChunkQueue::Grant`
  bool flushes = false;     ///< CUDA must flush what the NIC has written for a message

  std::atomic<bool> awaits_announcement = false;
  std::atomic<uint64_t> awaited_peer = 0;  ///< the queues take turns to name one
  /// A slot that was granted has been abandoned, so a peer may still write to the arena.
  std::atomic<bool> spoiled = false;
  std::atomic<int> unfinished = 0;
  std::atomic<uint64_t> failed_peer = 0;
  std::atomic<const char*> failure = nullptr;  ///< UCX's error, stored after `failed_peer`
};

class ChunkQueue {
 public:
  ChunkQueue(ProxyOp& op, Port& port, const Link& link, bool sends, uint32_t channel,
             ChunkOrder order);
  /// Abandons the transfers that are not complete.
  ~ChunkQueue();
  ChunkQueue(const ChunkQueue&) = delete;
  ChunkQueue& operator=(const ChunkQueue&) = delete;

  [[nodiscard]] bool done() const { return !next_ && completed_ == opened_; }
  /// Returns the peer of the oldest chunk that is not complete, or of the last chunk.
  [[nodiscard]] uint64_t awaited_peer() const;

  /// Takes each chunk as far as it can go. A put starts only while `put_budget` is positive, and
  /// holds its bytes of that budget until it is complete. Throws `Error` if a transfer fails.
  void advance(int64_t& put_budget);
  /// Counts the chunks whose sending has begun.
  [[nodiscard]] uint64_t started() const { return started_; }
  /// Returns the bytes of the budget that this queue holds.
  [[nodiscard]] int64_t bytes_in_flight() const { return bytes_in_flight_; }

  ProxyOp& op;
  Port& port;

 private:
  /// A receiver's offer of a free slot.
  struct Grant {
    uint64_t arena_id;
    uint64_t address;
    uint32_t bytes;
    /// The GPU may not yet see a put that the NIC has acknowledged. The sender then reads a word of
    /// the slot before it signals, since a PCIe read does not overtake earlier writes.
    uint32_t read_back;
  };

  struct Transit {
    PeerPath* path = nullptr;
    uint32_t bytes = 0;
    bool granted = false;  ///< the chunk needs a grant
    bool is_put = false;
    bool read_back = false;  ///< that read is still to be started
    Worker::Request grant{};
    Worker::Request put{};  ///< and afterwards the read
    Worker::Request flush{};
    Worker::Request message{};
  };

  bool open(Transit& chunk, uint64_t ticket);
  void post_receive(Transit& chunk, uint64_t ticket);
  bool start_send(Transit& chunk, uint64_t ticket, int64_t& put_budget);
  bool emit_message(Transit& chunk, uint64_t ticket, int64_t& put_budget);
  bool finish_receive(Transit& chunk, uint64_t ticket);
  bool is_over(Worker& worker, Worker::Request& request, const Transit& chunk);
  void hand_to_kernel();

  [[nodiscard]] bool is_ll() const { return op.program->protocol == Protocol::ll; }
  [[nodiscard]] uint64_t& counter(ChannelEnd& end, bool of_credits) const;
  [[nodiscard]] std::byte* slot(uint64_t ticket) const;
  [[nodiscard]] bool uses_mirror(const Transit& chunk) const;
  [[nodiscard]] Worker::Memory data_of(const Transit& chunk, uint64_t ticket);
  [[nodiscard]] Worker::Memory grant_of(uint64_t ticket);
  [[nodiscard]] uint64_t tag_of(uint64_t sender, bool is_grant) const;

  Link link_;
  bool sends_;
  uint32_t channel_;
  ChunkOrder order_;
  std::optional<ChunkOrder::Next> next_;
  PeerPath* last_path_ = nullptr;
  uint64_t failed_peer_ = 0;
  // These count the chunks that have passed each stage. A receiver has only the first and the last.
  uint64_t opened_ = 0;
  uint64_t started_ = 0;
  uint64_t emitted_ = 0;
  uint64_t completed_ = 0;
  int64_t bytes_in_flight_ = 0;
  std::shared_ptr<std::array<Grant, kFifoSlots>> grants_;
  std::array<Transit, kFifoSlots> chunks_{};
};

}  // namespace gpucoll
