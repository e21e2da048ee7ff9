// A chunk queue is the CPU's end of one direction of one channel of a network link. To the kernel
// it looks like any peer: it frees the slots that it has sent, and publishes those it has received.
// LL's flags do not cross the network: the sender strips them, and the receiver adds them again.
#pragma once

#include <atomic>

#include "backends/device.hpp"
#include "transports/ucx/flow.hpp"
#include "transports/ucx/worker.hpp"

namespace gpucoll {

/// The state that all chunk queues of one call share.
struct ProxyOp {
  const Program* program = nullptr;
  Storage arena;  ///< holds the Simple protocol's slots
  bool on_gpu = false;
  Device* flusher = nullptr;  ///< set if the NIC's writes must be flushed
  /// Returns the addresses of a peer's data workers, or none if they have not arrived.
  std::function<std::span<const Bytes>(uint64_t peer)> addresses_of;
  uint64_t tag = 0;
  uint64_t own_id = 0;

  std::atomic<bool> lacks_addresses = false;
  std::atomic<uint64_t> awaited_peer = 0;  ///< the queues take turns to name one
  std::atomic<int> unfinished = 0;
  std::atomic<uint64_t> failed_peer = 0;
  std::atomic<const char*> failure = nullptr;  ///< UCX's error, stored after `failed_peer`
};

class ChunkQueue {
 public:
  ChunkQueue(ProxyOp& op, const Link& link, bool sends, uint32_t channel, ChunkOrder order);

  [[nodiscard]] bool done() const { return !next_ && completed_ == begun_; }
  /// Returns the peer of the oldest chunk that is not complete.
  [[nodiscard]] uint64_t awaited_peer() const {
    return completed_ < begun_ ? peers_[(completed_ + 1) % kFifoSlots] : next_ ? next_->peer : 0;
  }

  /// Sends the slots that the kernel has filled, or posts receives for those that it has freed.
  void begin_chunks(Worker& worker);
  /// Hands the slots of completed transfers to the kernel. Returns UCX's error, or null.
  const char* complete_chunks(Worker& worker);

  ProxyOp& op;
  const Link link;
  const bool sends;
  const uint32_t channel;

 private:
  bool connect(Worker& worker, uint64_t peer);
  [[nodiscard]] bool is_ll() const { return op.program->protocol == Protocol::ll; }
  [[nodiscard]] int protocol_index() const { return static_cast<int>(op.program->protocol); }
  [[nodiscard]] std::byte* slot(uint64_t ticket) const;
  [[nodiscard]] bool may_begin(uint64_t ticket);
  bool strip_flags(uint64_t ticket, std::span<Pack> packs) const;

  ChunkOrder order_;
  std::optional<ChunkOrder::Next> next_;
  uint64_t connected_peer_ = 0;
  uint64_t connection_ = 0;  ///< the key of the worker's connection to that peer
  std::array<uint64_t, kFifoSlots> peers_{};
  uint64_t begun_ = 0;
  uint64_t completed_ = 0;
  std::array<Worker::Request, kFifoSlots> requests_{};
  std::shared_ptr<std::array<std::vector<Pack>, kFifoSlots>> payloads_;  ///< LL data without flags
};

}  // namespace gpucoll
