// A stream: the CPU's end of one direction of one channel of a link. To the kernel it is a peer
// like any other, which frees the slots that it has sent and publishes those that it has received.
// LL's flags do not cross the network: one stream strips them, and the other adds them again.
#pragma once

#include <atomic>

#include "backends/device.hpp"
#include "transports/ucx/worker.hpp"

namespace gpucoll {

/// All that a program sends to one rank of another node, and receives from it.
struct Flow {
  uint64_t peer;
  Link link;
  std::vector<BoundStep> sends{};
  std::vector<BoundStep> receives{};
};

/// For a link that the CPU serves: both ends' counters, then the slots of both directions.
Link lay_out_link(ChannelEnd* ends, std::byte* slots, int channels, uint32_t slot_bytes);

/// Sets the counters of such a link to zero, but lets the kernel pass its greeting.
void rewind_link(const Link& link, int channels);

/// What the streams of one call share.
struct ProxyOp {
  const Program* program = nullptr;
  Storage arena;  ///< where Simple's slots lie
  bool on_gpu = false;
  Device* flusher = nullptr;  ///< if what arrives must be flushed

  std::atomic<int> unfinished = 0;
  std::atomic<uint64_t> failed_peer = 0;
  std::atomic<const char*> failure = nullptr;  ///< UCX's word for it, stored after the peer
};

class ChunkQueue {
 public:
  ChunkQueue(ProxyOp& op, const Flow& flow, bool sends, uint32_t channel, uint64_t tag);

  [[nodiscard]] bool done() const { return next_bytes_ == 0 && completed_ == begun_; }

  /// Sends the slots that the kernel has filled, or posts receives for those that it has freed.
  void begin_chunks(Worker& worker);
  /// Hands the kernel those that have gone or come. Returns UCX's word for a failure, or null.
  const char* complete_chunks(Worker& worker);

  ProxyOp& op;
  const Flow& flow;
  const bool sends;
  const uint32_t channel;
  uint64_t connection = 0;  ///< the worker's name for the receiver

 private:
  bool take_chunk(const BoundStep& step, uint32_t round);
  void find_next_chunk();
  [[nodiscard]] bool flagged() const { return op.program->protocol == Protocol::ll; }
  [[nodiscard]] int wire() const { return static_cast<int>(op.program->protocol); }
  [[nodiscard]] std::byte* slot(uint64_t ticket) const;
  [[nodiscard]] bool may_begin(uint64_t ticket);
  bool strip_flags(uint64_t ticket, std::span<Pack> packs) const;

  uint64_t tag_;
  uint32_t round_ = 0;
  uint32_t step_ = 0;
  uint32_t next_bytes_ = 0;  ///< of the chunk to begin next; zero after the last
  uint64_t begun_ = 0;
  uint64_t completed_ = 0;
  std::array<Worker::Request, kFifoSlots> requests_{};
  std::shared_ptr<std::array<std::vector<Pack>, kFifoSlots>> bare_;  ///< for LL
};

}  // namespace gpucoll
