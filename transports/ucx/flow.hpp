// What a program sends over a link to other nodes, and the order of its chunks on one channel.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/program/program.hpp"

namespace gpucoll {

/// A step that writes a link's FIFO or reads it, and the process at the other end.
struct Leg {
  uint64_t peer;
  BoundStep step;
};

/// Everything that crosses one link, in the order of the program's steps. Successive chunks may
/// have different peers. In one call, all chunks from one rank to another on one channel must use
/// one link at each end, and both ends must have them in the same order.
struct Flow {
  Link link;
  std::vector<Leg> sends{};
  std::vector<Leg> receives{};
};

/// Where one of a program's links lies among the others. It has slots only for the channels that
/// use it, so the two trees of a double tree do not pay for each other's peers.
struct LinkPlace {
  int index = 0;
  int slots_before = 0;  ///< the channels that the earlier links have slots for
  int first_channel = 0;
  int channels = 0;
};

/// Builds a link that the CPU serves, from both ends' counters and both directions' slots.
Link lay_out_link(ChannelEnd* ends, std::byte* slots, int channels, uint32_t slot_bytes);

/// Builds such a link at its place in a proxy's memory. Throws if that memory is too small.
Link lay_out_link(const LinkPlace& place, std::byte* counters, std::span<std::byte> arena,
                  int channels, uint32_t slot_bytes);

/// Resets the counters of such a link, and sets them so that the kernel's barriers pass at once.
void rewind_link(const Link& link, int channels);

/// Returns the slot of a ticket, in the FIFO that the kernel writes if it `sends`, or else reads.
inline std::byte* slot_of(const Program& program, const Link& link, bool sends, uint32_t channel,
                          uint64_t ticket) {
  return (sends ? link.outbound : link.inbound) +
         (channel * kFifoSlots + ticket % kFifoSlots) * program.slot_bytes;
}

/// What an MPI call needs of the CPU's side of its links, whichever library moves the chunks.
class CallProxy {
 public:
  virtual ~CallProxy() = default;

  /// Describes the NICs, and where the slots are and why.
  [[nodiscard]] virtual const std::string& describe() const = 0;
  /// Returns a link to another node, for a program with that many `channels`.
  [[nodiscard]] virtual Link link(const LinkPlace& place, Protocol protocol, int channels,
                                  uint32_t slot_bytes) const = 0;
  /// Starts the call that `tag` identifies, before its first launch. `program` and `flows` must
  /// stay alive until the call is done.
  virtual void start(const Program& program, std::span<const Flow> flows, uint64_t tag) = 0;
  /// Returns whether all chunks have been transferred. Nothing is sent until this is first called.
  virtual bool progress() = 0;
  /// Abandons the remaining transfers.
  virtual void stop() = 0;
};

/// Yields one channel's chunks in the order in which its thread block moves them. A leg is dropped
/// after its last chunk, so the time for a chunk does not depend on the number of legs.
class ChunkOrder {
 public:
  struct Next {
    uint64_t peer;
    uint32_t bytes;
  };

  /// Returns the order of each of the program's channels. Both arguments must outlive the result.
  static std::vector<ChunkOrder> of_channels(const Program& program, std::span<const Leg> legs);

  ChunkOrder(const Program& program, uint32_t channel) : program_(&program), channel_(channel) {}

  /// Before the first call of `next`, this tells whether the channel has no chunks.
  [[nodiscard]] bool empty() const { return legs_.empty(); }
  std::optional<Next> next();

 private:
  [[nodiscard]] uint64_t bytes_left(const Leg& leg, uint32_t iteration) const;
  [[nodiscard]] uint32_t stride() const;

  const Program* program_;
  uint32_t channel_;
  std::vector<const Leg*> legs_;
  uint32_t iteration_ = 0;  ///< the first of those that the current pass over the legs covers
  uint32_t turn_ = 0;       ///< how many of those iterations the current leg has had
  size_t current_ = 0;
  size_t kept_ = 0;  ///< how many legs before the current one have chunks in later passes
};

/// Rewinds a call's links, and calls `serve(link, sends, channel, order)` for each FIFO with
/// chunks.
template <class Serve>
void open_fifos(const Program& program, std::span<const Flow> flows, Serve serve) {
  for (const Flow& flow : flows) {
    rewind_link(flow.link, program.channels);
    for (const bool sends : {false, true}) {
      std::vector orders = ChunkOrder::of_channels(program, sends ? flow.sends : flow.receives);
      for (uint32_t channel = 0; channel < program.channels; ++channel) {
        if (!orders[channel].empty()) serve(flow.link, sends, channel, std::move(orders[channel]));
      }
    }
  }
}

}  // namespace gpucoll
