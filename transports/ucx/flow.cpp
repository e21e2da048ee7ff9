#include "transports/ucx/flow.hpp"

#include <algorithm>

#include "transports/ucx/limits.hpp"
#include "util/error.hpp"

namespace gpucoll {

Link lay_out_link(ChannelEnd* ends, std::byte* slots, int channels, uint32_t slot_bytes) {
  return {ends, ends + channels, slots, slots + fifo_bytes(channels, slot_bytes)};
}

Link lay_out_link(const LinkPlace& place, std::byte* counters, std::span<std::byte> arena,
                  int channels, uint32_t slot_bytes) {
  if ((place.index + 1) * channels > kMaxNetChannelsInAll ||
      2 * fifo_bytes(place.slots_before + place.channels, slot_bytes) > arena.size())
    throw Error(Error::Kind::system, "a plan has more network links than its route allows");
  ChannelEnd* ends = reinterpret_cast<ChannelEnd*>(counters) + 2 * place.index * channels;
  std::byte* slots = arena.data() + 2 * fifo_bytes(place.slots_before, slot_bytes) -
                     fifo_bytes(place.first_channel, slot_bytes);
  return {ends, ends + channels, slots, slots + fifo_bytes(place.channels, slot_bytes)};
}

void rewind_link(const Link& link, int channels) {
  for (int channel = 0; channel < channels; ++channel) {
    link.local[channel] = link.remote[channel] = {};
    link.local[channel].arrivals = UINT64_MAX;
  }
}

std::vector<ChunkOrder> ChunkOrder::of_channels(const Program& program, std::span<const Leg> legs) {
  std::vector<ChunkOrder> orders;
  orders.reserve(program.channels);
  for (uint32_t channel = 0; channel < program.channels; ++channel)
    orders.emplace_back(program, channel);
  for (const Leg& leg : legs) {
    const uint64_t used =
        std::min<uint64_t>(program.width, ceil_div(leg.step.bytes, program.chunk_bytes));
    for (uint64_t index = 0; index < used; ++index)
      orders[(leg.step.shift + index) % program.channels].legs_.push_back(&leg);
  }
  return orders;
}

uint64_t ChunkOrder::bytes_left(const Leg& leg, uint32_t iteration) const {
  return leg.step.bytes -
         std::min(leg.step.bytes, chunk_offset(*program_, leg.step, channel_, iteration));
}

/// Returns how many iterations of one leg come before the next leg. The executor takes one or two,
/// as in `StepLoop::find_next`. The sendrecv kernel finishes each message before the next.
uint32_t ChunkOrder::stride() const {
  if (program_->kernel == KernelKind::sendrecv) return UINT32_MAX;
  return program_->paired ? 2 : 1;
}

std::optional<ChunkOrder::Next> ChunkOrder::next() {
  while (!legs_.empty()) {
    const Leg& leg = *legs_[current_];
    const uint32_t iteration = iteration_ + turn_;
    const uint64_t left = bytes_left(leg, iteration);
    const bool has_more = iteration < leg.step.lag || bytes_left(leg, iteration + 1) > 0;
    if (++turn_ == stride() || !has_more) {
      turn_ = 0;
      if (has_more) legs_[kept_++] = &leg;
      if (++current_ == legs_.size()) {
        legs_.resize(kept_);
        current_ = kept_ = 0;
        iteration_ += stride();
      }
    }
    if (left > 0)
      return Next{leg.peer, static_cast<uint32_t>(std::min<uint64_t>(left, program_->chunk_bytes))};
  }
  return std::nullopt;
}

}  // namespace gpucoll
