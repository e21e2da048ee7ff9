// A chunk queue is the CPU's end of one direction of one channel of a network link. To the kernel
// it looks like any peer: it frees the slots that it has sent, and publishes those it has received.
// LL's flags do not cross the network: the sender strips them, and the receiver adds them again.
#pragma once

#include <atomic>

#include "backends/device.hpp"
#include "transports/ucx/worker.hpp"

namespace gpucoll {

/// Everything that a program sends to one rank of another node, and receives from it.
struct Flow {
  uint64_t peer;
  Link link;
  std::vector<BoundStep> sends{};
  std::vector<BoundStep> receives{};
};

/// Builds a link that the CPU serves, from both ends' counters and both directions' slots.
Link lay_out_link(ChannelEnd* ends, std::byte* slots, int channels, uint32_t slot_bytes);

/// Resets the counters of such a link, and sets them so that the kernel's barriers pass at once.
void rewind_link(const Link& link, int channels);

/// The state that all chunk queues of one call share.
struct ProxyOp {
  const Program* program = nullptr;
  Storage arena;  ///< holds the Simple protocol's slots
  bool on_gpu = false;
  Device* flusher = nullptr;  ///< set if the NIC's writes must be flushed

  std::atomic<int> unfinished = 0;
  std::atomic<uint64_t> failed_peer = 0;
  std::atomic<const char*> failure = nullptr;  ///< UCX's error, stored after `failed_peer`
};

class ChunkQueue {
 public:
  ChunkQueue(ProxyOp& op, const Flow& flow, bool sends, uint32_t channel, uint64_t tag);

  [[nodiscard]] bool done() const { return next_bytes_ == 0 && completed_ == begun_; }

  /// Sends the slots that the kernel has filled, or posts receives for those that it has freed.
  void begin_chunks(Worker& worker);
  /// Hands the slots of completed transfers to the kernel. Returns UCX's error, or null.
  const char* complete_chunks(Worker& worker);

  ProxyOp& op;
  const Flow& flow;
  const bool sends;
  const uint32_t channel;
  uint64_t connection = 0;  ///< the key of the worker's connection to the receiver

 private:
  bool take_chunk(const BoundStep& step, uint32_t iteration);
  void find_next_chunk();
  [[nodiscard]] bool is_ll() const { return op.program->protocol == Protocol::ll; }
  [[nodiscard]] int protocol_index() const { return static_cast<int>(op.program->protocol); }
  [[nodiscard]] std::byte* slot(uint64_t ticket) const;
  [[nodiscard]] bool may_begin(uint64_t ticket);
  bool strip_flags(uint64_t ticket, std::span<Pack> packs) const;

  uint64_t tag_;
  uint32_t iteration_ = 0;
  uint32_t step_ = 0;
  uint32_t next_bytes_ = 0;  ///< the next chunk's size; zero after the last chunk
  uint64_t begun_ = 0;
  uint64_t completed_ = 0;
  std::array<Worker::Request, kFifoSlots> requests_{};
  std::shared_ptr<std::array<std::vector<Pack>, kFifoSlots>> payloads_;  ///< LL data without flags
};

}  // namespace gpucoll
