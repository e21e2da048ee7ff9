// The proxy: the far end of every link that leaves the node. To a kernel it is one more peer, which
// frees the slots that it has sent and publishes those that it has received.
//
// These links keep nothing between calls. Each call divides one arena among its own, so memory does
// not grow with the number of peers. A receive is posted for every free slot, which makes the NIC
// write straight to it, and takes the place of credits.
#pragma once

#include "kernels/device.hpp"
#include "transports/ucx/network.hpp"
#include "transports/ucx/slots.hpp"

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

class Proxy {
 public:
  static constexpr uint64_t kArenaBytes = 16 * kMiB;
  static constexpr int kMaxChannels = 16;

  /// Opens the network's data worker on the NICs nearest to `gpu`, if no other endpoint has.
  Proxy(Network& network, Device& device, const Topology& topology, const Site& gpu,
        gpucoll_gdr setting);

  [[nodiscard]] const SlotChoice& slots() const { return slots_; }
  /// The NICs that it uses. Empty if it is UCX that chooses.
  [[nodiscard]] const std::string& nics() const { return nics_; }

  /// A program's `index`-th link to another node.
  [[nodiscard]] Link link(int index, int channels, uint32_t slot_bytes) const;

  /// Before a program's first launch. Both must last until it is done. `tag` names the call.
  void start(const Program& program, std::span<const Flow> flows, uint64_t tag);
  /// Returns whether every chunk has come and gone.
  bool progress();
  /// Gives up what is left.
  void stop() { streams_.clear(); }

 private:
  /// One direction of one channel of a link.
  struct Stream {
    const Flow* flow;
    bool sends;
    uint32_t channel;
    uint64_t tag;
    uint32_t round = 0;
    uint32_t step = 0;
    uint32_t next_bytes = 0;  ///< of the chunk to begin next; zero after the last
    uint64_t begun = 0;
    uint64_t completed = 0;
    std::array<Worker::Request, kFifoSlots> requests{};
  };

  void find_next_chunk(Stream& stream) const;
  void begin_chunks(Stream& stream);
  void complete_chunks(Stream& stream);
  void advance_all();

  Network& network_;
  Device& device_;
  std::string nics_;
  SlotChoice slots_;
  bool on_gpu_ = false;
  bool flushes_ = false;
  Storage counters_;
  Storage arena_;
  std::shared_ptr<void> registration_;
  const Program* program_ = nullptr;
  std::vector<Stream> streams_;
};

}  // namespace gpucoll
