#include "transports/ucx/proxy.hpp"

#include <sched.h>
#include <unistd.h>

#include "transports/topology/locality.hpp"
#include "util/hash.hpp"

namespace gpucoll {
namespace {

constexpr uint64_t kFlaggedBytes = uint64_t{2} * kFifoSlots * kLlSlotBytes * Proxy::kFlaggedLinks;

/// One for each core that this rank has to itself, up to as many as a lone rank has channels.
int count_tcp_pumps(int ranks_on_node) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  const auto share = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN) / ranks_on_node);
  return std::clamp(std::min(CPU_COUNT(&allowed), share), 1, 4);
}

}  // namespace

Proxy::Proxy(Network& network, const Outlet& outlet, uint64_t occasion, Device& device,
             const Topology& topology, const Site& gpu, const gpucoll_settings& settings,
             int ranks_on_node)
    : network_(network), occasion_(occasion), device_(device) {
  const Worker& ucx = network.control();
  const DeviceInfo& info = device.info();
  const bool is_gpu = info.pci != 0;
  const NicChoice nics = choose_nics(ucx, topology, gpu, info, outlet.devices);
  const std::string& names = outlet.devices.empty() ? nics.facts.nics : outlet.devices;
  const SlotChoice slots = outlet.for_streams ? SlotChoice{false, "they serve stream calls"}
                           : is_gpu && network.lacks_cuda(outlet)
                               ? SlotChoice{false, "those of the process's first GPU do"}
                               : choose_slots(static_cast<gpucoll_gdr>(settings.gdr), nics.facts);
  on_gpu_ = slots.in_device && is_gpu;
  flushes_ = slots.in_device && info.rdma_writes == RdmaWrites::need_flush;
  allocate_near(nics.numa, [&] {
    counters_ = device.allocate_pinned(sizeof(ChannelEnd) * 2 * kMaxChannels * kMaxLinks);
    flagged_ = device.allocate_pinned(kFlaggedBytes);
    haul_.arena =
        slots.in_device ? device.allocate(kArenaBytes) : device.allocate_pinned(kArenaBytes);
  });

  // A pump's thread may make no CUDA call, which device slots need.
  const int pumps = slots.in_device || ucx.has_rdma() ? 1
                    : settings.tcp_threads > 0        ? settings.tcp_threads
                                                      : count_tcp_pumps(ranks_on_node);
  device.within([&] {
    pumps_ = &network.pumps(outlet, names, on_gpu_, pumps);
    for (Pump& pump : *pumps_) {
      registrations_.push_back(pump.enrol({haul_.arena.get(), kArenaBytes, on_gpu_}));
      registrations_.push_back(pump.enrol({flagged_.get(), kFlaggedBytes, false}));
    }
  });
  description_ = text(
      "UCX", names.empty() ? "" : " on ", names, pumps > 1 ? text(" with ", pumps, " threads") : "",
      outlet.traffic_class != 0 ? text(", traffic class ", outlet.traffic_class) : "", ", ",
      slots.describe());
}

Proxy::~Proxy() {
  if (occasion_ > kSharedStreams) network_.forget(occasion_);
}

Link Proxy::link(int index, Protocol protocol, int channels, uint32_t slot_bytes) const {
  const uint64_t link_bytes = 2 * fifo_bytes(channels, slot_bytes);
  const bool flagged = protocol == Protocol::ll;
  if (index >= kMaxLinks || channels > kMaxChannels ||
      (index + 1) * link_bytes > (flagged ? kFlaggedBytes : kArenaBytes)) {
    throw Error(Error::Kind::system, "a plan has more network links than its route allows");
  }
  return lay_out_link(reinterpret_cast<ChannelEnd*>(counters_.get()) + 2 * index * channels,
                      (flagged ? flagged_ : haul_.arena).get() + index * link_bytes, channels,
                      slot_bytes);
}

void Proxy::start(const Program& program, std::span<const Flow> flows, uint64_t tag) {
  const bool in_arena = program.protocol == Protocol::simple;
  haul_.program = &program;
  haul_.on_gpu = in_arena && on_gpu_;
  haul_.flusher = in_arena && flushes_ ? &device_ : nullptr;
  flows_ = flows;
  begun_ = Network::Clock::now();
  for (const Flow& flow : flows) {
    rewind_link(flow.link, program.channels);
    for (uint32_t channel = 0; channel < program.channels; ++channel) {
      for (const bool sends : {false, true}) {
        const uint64_t name = mix(tag + channel, sends ? network_.id() : flow.peer);
        if (waiting_.emplace_back(haul_, flow, sends, channel, name).done()) waiting_.pop_back();
      }
    }
  }
  haul_.failure = nullptr;
  haul_.unfinished = static_cast<int>(waiting_.size());
}

bool Proxy::progress() {
  if (!waiting_.empty()) hand_over_streams();
  const auto turn = [&] {
    for (Pump& pump : *pumps_) pump.turn();
  };
  // UCX makes CUDA calls for device memory that no NIC reaches.
  haul_.on_gpu ? device_.within(turn) : turn();
  if (const char* failure = haul_.failure) network_.give_up_on(haul_.failed_peer, failure);
  if (haul_.unfinished == 0) return true;
  const bool overdue = Network::is_overdue(begun_);
  for (const Flow& flow : flows_) network_.check(flow.peer, overdue);
  return false;
}

/// A channel goes by the same pump in every call, at either end.
void Proxy::hand_over_streams() {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto stream = next++;
    Pump& pump = (*pumps_)[stream->channel % pumps_->size()];
    if (!stream->sends) {
      if (invited_.insert(stream->flow.peer).second)
        network_.invite(stream->flow.peer, occasion_, *pumps_);
      pump.take(waiting_, stream, {});
    } else if (const std::span pumps = network_.pumps_of(stream->flow.peer, occasion_);
               !pumps.empty()) {
      const Bytes& address = pumps[stream->channel % pumps.size()];
      stream->connection = mix(stream->flow.peer, address);
      pump.take(waiting_, stream, address);
    }
  }
  if (!waiting_.empty()) network_.listen();
}

void Proxy::drain() {
  for (Pump& pump : *pumps_) pump.drain();
}

void Proxy::stop() {
  waiting_.clear();
  for (Pump& pump : *pumps_) pump.drop(haul_);
}

}  // namespace gpucoll
