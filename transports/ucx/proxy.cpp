#include "transports/ucx/proxy.hpp"

#include <atomic>

#include "kernels/hash.hpp"
#include "transports/topology/locality.hpp"

namespace gpucoll {
namespace {

constexpr int kWire = static_cast<int>(Protocol::simple);

}  // namespace

Link lay_out_link(ChannelEnd* ends, std::byte* slots, int channels, uint32_t slot_bytes) {
  return {ends, ends + channels, slots, slots + uint64_t{kFifoSlots} * channels * slot_bytes};
}

void rewind_link(const Link& link, int channels) {
  for (int channel = 0; channel < channels; ++channel) {
    link.local[channel] = link.remote[channel] = {};
    link.local[channel].arrivals = UINT64_MAX;
  }
}

Proxy::Proxy(Network& network, Device& device, const Topology& topology, const Site& gpu,
             gpucoll_gdr setting)
    : network_(network), device_(device) {
  Topology usable = topology;
  std::erase_if(usable.nics, [&](const Topology::Part& nic) { return !network.uses(nic.name); });
  const std::vector nics = usable.nics_for(gpu);
  for (const Topology::Part* nic : nics) nics_ += (nics_.empty() ? "" : ",") + nic->name;
  const bool is_gpu = device.info().pci != 0;
  device.within([&] {
    if (network.data() == nullptr) network.open_data(nics_);
    Worker& worker = *network.data();
    const bool direct = !nics.empty() && worker.reaches_gpu(nics[0]->name);
    slots_ =
        choose_slots(setting, {!is_gpu || worker.has_cuda(), nics_, direct,
                               nics.empty() ? Distance::system : distance(gpu, nics[0]->site()),
                               device.info().rdma_writes});
    on_gpu_ = slots_.in_device && is_gpu;
    flushes_ = slots_.in_device && device.info().rdma_writes == RdmaWrites::need_flush;
    allocate_near(nics.empty() ? gpu.numa : nics[0]->numa, [&] {
      counters_ = device.allocate_pinned(sizeof(ChannelEnd) * 2 * kMaxChannels * kMaxLinks);
      arena_ =
          slots_.in_device ? device.allocate(kArenaBytes) : device.allocate_pinned(kArenaBytes);
    });
    registration_ = worker.enrol({arena_.get(), kArenaBytes, on_gpu_});
  });
}

Link Proxy::link(int index, int channels, uint32_t slot_bytes) const {
  const uint64_t link_bytes = uint64_t{2} * kFifoSlots * channels * slot_bytes;
  if (index >= kMaxLinks || channels > kMaxChannels || (index + 1) * link_bytes > kArenaBytes) {
    throw Error(Error::Kind::system, "a plan has more network links than its route allows");
  }
  return lay_out_link(reinterpret_cast<ChannelEnd*>(counters_.get()) + 2 * index * channels,
                      arena_.get() + index * link_bytes, channels, slot_bytes);
}

void Proxy::start(const Program& program, std::span<const Flow> flows, uint64_t tag) {
  program_ = &program;
  for (const Flow& flow : flows) {
    rewind_link(flow.link, program.channels);
    if (!flow.receives.empty()) network_.invite(flow.peer);
    for (uint32_t channel = 0; channel < program.channels; ++channel) {
      for (const bool sends : {false, true}) {
        Stream stream{&flow, sends, channel, mix(tag + channel, sends ? network_.id() : flow.peer)};
        find_next_chunk(stream);
        if (stream.next_bytes > 0) streams_.push_back(std::move(stream));
      }
    }
  }
}

/// Goes through the steps as the channel's block does.
void Proxy::find_next_chunk(Stream& stream) const {
  const std::vector<BoundStep>& steps = stream.sends ? stream.flow->sends : stream.flow->receives;
  for (; stream.round < program_->rounds; ++stream.round, stream.step = 0) {
    while (stream.step < steps.size()) {
      const BoundStep& step = steps[stream.step++];
      const uint64_t offset = chunk_offset(*program_, step, stream.channel, stream.round);
      if (offset >= step.bytes) continue;
      stream.next_bytes = std::min<uint64_t>(step.bytes - offset, program_->chunk_bytes);
      return;
    }
  }
  stream.next_bytes = 0;
}

bool Proxy::progress() {
  if (streams_.empty()) return true;
  // UCX makes CUDA calls for device memory that no NIC reaches.
  on_gpu_ ? device_.within([&] { advance_all(); }) : advance_all();
  std::erase_if(streams_, [](const Stream& stream) {
    return stream.next_bytes == 0 && stream.completed == stream.begun;
  });
  return streams_.empty();
}

void Proxy::advance_all() {
  for (Stream& stream : streams_) begin_chunks(stream);
  network_.data()->progress();
  for (Stream& stream : streams_) {
    network_.check(stream.flow->peer);
    complete_chunks(stream);
  }
}

void Proxy::begin_chunks(Stream& stream) {
  const Link& link = stream.flow->link;
  ChannelEnd& end = link.remote[stream.channel];
  // These pair with the kernel's `publish`, and with its credit.
  const uint64_t limit =
      stream.sends ? std::atomic_ref(end.published).load(std::memory_order_acquire)
                   : std::atomic_ref(end.freed[kWire]).load(std::memory_order_acquire) + kFifoSlots;
  if (stream.sends && stream.begun < limit && !network_.may_send(stream.flow->peer)) return;
  for (; stream.begun < limit && stream.next_bytes > 0; find_next_chunk(stream)) {
    const uint64_t slot = ++stream.begun % kFifoSlots;
    const Worker::Memory chunk{(stream.sends ? link.outbound : link.inbound) +
                                   (stream.channel * kFifoSlots + slot) * program_->slot_bytes,
                               stream.next_bytes, on_gpu_};
    stream.requests[slot] = stream.sends ? network_.send(stream.flow->peer, stream.tag, chunk)
                                         : network_.receive(stream.tag, chunk);
  }
}

void Proxy::complete_chunks(Stream& stream) {
  const uint64_t before = stream.completed;
  for (; stream.completed < stream.begun; ++stream.completed) {
    Worker::Request& request = stream.requests[(stream.completed + 1) % kFifoSlots];
    if (!network_.data()->completed(request)) break;
    request.reset();
  }
  if (stream.completed == before) return;
  // The NIC has issued its writes, but a kernel that is already running need not see them yet.
  if (flushes_ && !stream.sends) device_.flush_rdma_writes();
  // These pair with the kernel's wait for a credit, and with its `can_receive`.
  ChannelEnd& end = stream.flow->link.local[stream.channel];
  std::atomic_ref(stream.sends ? end.freed[kWire] : end.published)
      .store(stream.completed, std::memory_order_release);
}

}  // namespace gpucoll
