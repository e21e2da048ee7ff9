#include "transports/ucx/proxy.hpp"

#include <random>

#include "backends/cpu/segment.hpp"

namespace gpucoll {
namespace {

constexpr uint64_t kLlBytes = uint64_t{2} * kFifoSlots * kLlSlotBytes * kMaxLlNetLinks;

Worker::Memory region_of(const Storage& memory, uint64_t bytes, bool on_gpu = false) {
  return {memory.get(), bytes, on_gpu, memory};
}

}  // namespace

Proxy::Proxy(Network& network, const NicConfig& nic_config, uint64_t id, Device& device,
             const Topology& topology, const Site& gpu, int nic_rate,
             const gpucoll_settings& settings, int ranks_on_node)
    : network_(network), id_(id), device_(device) {
  const ProxySetup setup(network, nic_config, device, topology, gpu, settings, ranks_on_node);
  std::deque<DataWorker>& data_workers = setup.data_workers();
  const bool in_device = setup.slots().in_device;
  allocate(net_arena_bytes(nic_rate), in_device, setup.numa());
  device.within([&] {
    for (DataWorker& data_worker : data_workers)
      ports_.emplace_back(network, id, regions_, data_worker, ports_.size(), data_workers.size());
  });
  const Worker::Abilities abilities = data_workers[0].home().abilities();
  needs_context_ = regions_.memory[Regions::arena].on_gpu &&
                   !(abilities.medium == Worker::Medium::rdma && abilities.puts);
  op_.own_id = network.id();
  op_.device = &device;
  op_.regions = &regions_;
  op_.ll_slots = ll_slots_.get();
  op_.device_slots = in_device;
  op_.may_copy = !nic_config.for_streams;
  op_.reads_back = in_device && setup.needs_read_back();
  op_.flushes = in_device && device.info().rdma_writes == RdmaWrites::need_flush;
  description_ = setup.describe();
}

/// The mirror takes no memory until a path uses it.
void Proxy::allocate(uint64_t arena_bytes, bool in_device, int numa) {
  constexpr uint64_t kPayloadBytes = kLlBytes / 2 + sizeof(uint64_t);
  std::random_device random;
  regions_.arena_id = uint64_t{random()} << 32 | random() | 1U;
  allocate_near(numa, [&] {
    counters_ = device_.allocate_pinned(sizeof(ChannelEnd) * 2 * kMaxNetChannelsInAll);
    ll_slots_ = device_.allocate_pinned(kLlBytes);
    regions_.memory[Regions::payloads] = region_of(map_private(kPayloadBytes), kPayloadBytes);
    regions_.memory[Regions::arena] =
        region_of(in_device ? device_.allocate(arena_bytes) : device_.allocate_pinned(arena_bytes),
                  arena_bytes, in_device && device_.info().pci != 0);
  });
  if (in_device)
    regions_.memory[Regions::mirror] = region_of(map_private(arena_bytes), arena_bytes);
}

Proxy::~Proxy() {
  stop();
  if (id_ > kSharedStreams) network_.forget(id_);
}

Link Proxy::link(const LinkPlace& place, Protocol protocol, int channels,
                 uint32_t slot_bytes) const {
  const Worker::Memory& arena = regions_.memory[Regions::arena];
  return lay_out_link(place, counters_.get(),
                      protocol == Protocol::ll ? std::span(ll_slots_.get(), kLlBytes)
                                               : std::span(arena.address, arena.bytes),
                      channels, slot_bytes);
}

void Proxy::start(const Program& program, std::span<const Flow> flows, uint64_t tag) {
  if (op_.spoiled)
    throw Error(Error::Kind::system, "a peer may still write to the slots of a call that failed");
  op_.program = &program;
  op_.tag = tag;
  op_.awaited_peer = 0;
  begun_ = Network::Clock::now();
  open_fifos(program, flows, [&](const Link& link, bool sends, uint32_t channel, ChunkOrder order) {
    // At both ends, a channel uses the same data worker in every call.
    waiting_.emplace_back(op_, ports_[channel % ports_.size()], link, sends, channel,
                          std::move(order));
  });
  op_.failure = nullptr;
  op_.unfinished = static_cast<int>(waiting_.size());
}

bool Proxy::progress() {
  while (!waiting_.empty()) waiting_.front().port.data_worker.take(waiting_, waiting_.begin());
  const auto progress_workers = [&] {
    for (const Port& port : ports_) port.data_worker.progress();
  };
  needs_context_ ? device_.within(progress_workers) : progress_workers();
  if (const char* failure = op_.failure) network_.throw_unreachable(op_.failed_peer, failure);
  if (op_.unfinished == 0) return true;
  if (op_.awaits_announcement && op_.awaits_announcement.exchange(false)) network_.poll();
  if (const uint64_t peer = op_.awaited_peer) network_.check(peer, Network::is_overdue(begun_));
  return false;
}

void Proxy::drain() {
  for (const Port& port : ports_) port.data_worker.drain();
}

void Proxy::stop() {
  waiting_.clear();
  for (const Port& port : ports_) port.data_worker.drop(op_);
}

}  // namespace gpucoll
