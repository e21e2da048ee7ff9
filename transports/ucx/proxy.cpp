#include "transports/ucx/proxy.hpp"

#include <sched.h>
#include <unistd.h>

namespace gpucoll {
namespace {

constexpr uint64_t kLlBytes = uint64_t{2} * kFifoSlots * kLlSlotBytes * kMaxLlNetLinks;

/// Allows one worker for each core that this rank has to itself, up to four. A rank that is alone
/// on its node has no more channels than that.
int count_tcp_data_workers(int ranks_on_node) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  const auto share = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN) / ranks_on_node);
  return std::clamp(std::min(CPU_COUNT(&allowed), share), 1, 4);
}

}  // namespace

Proxy::Proxy(Network& network, const NicConfig& nic_config, uint64_t id, Device& device,
             const Topology& topology, const Site& gpu, int nic_rate, const gpucoll_settings& settings,
             int ranks_on_node)
    : network_(network), id_(id), arena_bytes_(net_arena_bytes(nic_rate)), device_(device) {
  const Worker& ucx = network.control();
  const DeviceInfo& info = device.info();
  const bool is_gpu = info.pci != 0;
  const NicChoice nics = choose_nics(ucx, topology, gpu, info, nic_config.devices);
  const std::string& names = nic_config.devices.empty() ? nics.facts.nics : nic_config.devices;
  const SlotChoice slots = nic_config.for_streams ? SlotChoice{false, "they serve stream calls"}
                           : is_gpu && network.lacks_cuda(nic_config)
                               ? SlotChoice{false, "the process's first GPU has its slots there"}
                               : choose_slots(static_cast<gpucoll_gdr>(settings.gdr), nics.facts);
  on_gpu_ = slots.in_device && is_gpu;
  flushes_ = slots.in_device && info.rdma_writes == RdmaWrites::need_flush;
  allocate_near(nics.numa, [&] {
    counters_ = device.allocate_pinned(sizeof(ChannelEnd) * 2 * kMaxNetChannelsInAll);
    ll_slots_ = device.allocate_pinned(kLlBytes);
    op_.arena =
        slots.in_device ? device.allocate(arena_bytes_) : device.allocate_pinned(arena_bytes_);
  });

  // Slots on the GPU need CUDA calls, which a data worker's own thread must not make.
  const int data_workers = slots.in_device || ucx.has_rdma() ? 1
                           : settings.tcp_threads > 0        ? settings.tcp_threads
                                                      : count_tcp_data_workers(ranks_on_node);
  device.within([&] {
    data_workers_ = &network.data_workers(nic_config, names, on_gpu_, data_workers);
    for (DataWorker& data_worker : *data_workers_) {
      registrations_.push_back(
          data_worker.register_memory({op_.arena.get(), arena_bytes_, on_gpu_}));
      registrations_.push_back(data_worker.register_memory({ll_slots_.get(), kLlBytes, false}));
    }
  });
  op_.own_id = network.id();
  op_.addresses_of = [this](uint64_t peer) { return network_.data_workers_of(peer, id_); };
  description_ = fmt::format("UCX{}{}{}{}, {}", names.empty() ? "" : " on ", names,
                             data_workers > 1 ? fmt::format(" with {} threads", data_workers) : "",
                             nic_config.traffic_class != 0
                                 ? fmt::format(", traffic class {}", nic_config.traffic_class)
                                 : "",
                             slots.describe());
}

Proxy::~Proxy() {
  if (id_ > kSharedStreams) network_.forget(id_);
}

Link Proxy::link(int index, Protocol protocol, int channels, uint32_t slot_bytes) const {
  const uint64_t link_bytes = 2 * fifo_bytes(channels, slot_bytes);
  const bool is_ll = protocol == Protocol::ll;
  if ((index + 1) * channels > kMaxNetChannelsInAll ||
      (index + 1) * link_bytes > (is_ll ? kLlBytes : arena_bytes_)) {
    throw Error(Error::Kind::system, "a plan has more network links than its route allows");
  }
  return lay_out_link(reinterpret_cast<ChannelEnd*>(counters_.get()) + 2 * index * channels,
                      (is_ll ? ll_slots_ : op_.arena).get() + index * link_bytes, channels,
                      slot_bytes);
}

void Proxy::start(const Program& program, std::span<const Flow> flows, uint64_t tag) {
  const bool in_arena = program.protocol == Protocol::simple;
  op_.program = &program;
  op_.on_gpu = in_arena && on_gpu_;
  op_.flusher = in_arena && flushes_ ? &device_ : nullptr;
  op_.tag = tag;
  op_.awaited_peer = 0;
  flows_ = flows;
  begun_ = Network::Clock::now();
  for (const Flow& flow : flows) {
    rewind_link(flow.link, program.channels);
    for (const bool sends : {false, true}) {
      std::vector orders = ChunkOrder::of_channels(program, sends ? flow.sends : flow.receives);
      for (uint32_t channel = 0; channel < program.channels; ++channel) {
        if (!orders[channel].empty())
          waiting_.emplace_back(op_, flow.link, sends, channel, std::move(orders[channel]));
      }
    }
  }
  op_.failure = nullptr;
  op_.unfinished = static_cast<int>(waiting_.size());
}

bool Proxy::progress() {
  if (!waiting_.empty()) hand_over_queues();
  const auto progress_workers = [&] {
    for (DataWorker& data_worker : *data_workers_) data_worker.progress();
  };
  // UCX makes CUDA calls for device memory that no NIC reaches.
  op_.on_gpu ? device_.within(progress_workers) : progress_workers();
  if (const char* failure = op_.failure) network_.throw_unreachable(op_.failed_peer, failure);
  if (op_.unfinished == 0) return true;
  if (op_.lacks_addresses.exchange(false)) network_.poll();
  if (const uint64_t peer = op_.awaited_peer) network_.check(peer, Network::is_overdue(begun_));
  return false;
}

void Proxy::hand_over_queues() {
  for (const Flow& flow : flows_) {
    for (const Leg& leg : flow.receives) {
      if (has_our_addresses_.insert(leg.peer).second)
        network_.send_addresses(leg.peer, id_, *data_workers_);
    }
  }
  while (!waiting_.empty())
    (*data_workers_)[waiting_.front().channel % data_workers_->size()].take(waiting_, waiting_.begin());
}

void Proxy::drain() {
  for (DataWorker& data_worker : *data_workers_) data_worker.drain();
}

void Proxy::stop() {
  waiting_.clear();
  for (DataWorker& data_worker : *data_workers_) data_worker.drop(op_);
}

}  // namespace gpucoll
