#include "core/mpi/collnet.hpp"

#include "backends/cpu/arithmetic.hpp"

namespace gpucoll {
namespace {

constexpr int kSimple = static_cast<int>(Protocol::simple);

thread_local bool inside_serve = false;

}  // namespace

Collnet::Collnet(const Process& process, DeviceContext& device_context, const Route& route,
                 uint64_t bytes, const Reduction& reduction)
    : channels_(route.channels),
      chunk_bytes_(route.chunk_bytes),
      bytes_(bytes),
      reduction_(reduction) {
  const uint64_t counter_bytes = 2 * channels_ * sizeof(ChannelEnd);
  const uint64_t slot_bytes = 2 * fifo_bytes(channels_, chunk_bytes_);
  memory_ = device_context.pool().take(Pool::Kind::pinned, counter_bytes + slot_bytes);
  link_ = lay_out_link(reinterpret_cast<ChannelEnd*>(memory_.get()), memory_.get() + counter_bytes,
                       channels_, chunk_bytes_);
  rewind_link(link_, channels_);
  if (reduction.takes_means())
    average_.emplace(process, reduction, reduction.scale.divisor, chunk_bytes_);
}

bool Collnet::due() const {
  // These loads pair with the kernel's stores that publish a chunk and that free a slot.
  ChannelEnd& end = link_.remote[channel()];
  return std::atomic_ref(end.published).load(std::memory_order_acquire) >= ticket() &&
         std::atomic_ref(end.freed[kSimple]).load(std::memory_order_acquire) + kFifoSlots >=
             ticket();
}

int Collnet::serve(const Team& team, gpucoll_args args) {
  const gpucoll_services& services = team.process().services;
  const Cluster& cluster = team.cluster();
  std::vector<int> rail(cluster.nodes());
  for (int node = 0; node < cluster.nodes(); ++node)
    rail[node] = cluster.members(node)[team.index()];

  gpucoll_layout layout{};
  services.type.layout(args.recv.type, &layout);
  const uint64_t bytes = std::min<uint64_t>(chunk_bytes_, bytes_ - served_ * chunk_bytes_);
  const uint64_t slot = (channel() * kFifoSlots + ticket() % kFifoSlots) * chunk_bytes_;
  args.send.buffer = link_.outbound + slot;
  args.recv.buffer = link_.inbound + slot;
  args.send.count = args.recv.count = bytes / layout.extent;
  // Stock components have no rule for NaN, and compare some integer types with the wrong sign. So
  // they get integer keys that sort as the values should.
  const Reducer reducer = reduction_.reducer;
  const bool compares = reducer.op == GPUCOLL_MIN || reducer.op == GPUCOLL_MAX;
  if (compares) {
    args.send.type = args.recv.type =
        services.type.predefined_type(to_ordered_keys(reducer, args.send.buffer, bytes));
    args.op = services.type.predefined_op(static_cast<gpucoll_operator>(reducer.op));
  }
  if (average_) {
    average_->redirect(args, bytes, bytes);
    average_->load(static_cast<int>(team.locals().size()));
  }
  inside_serve = true;
  const int error = services.comm.stock_on_rail(team.handle(), rail.data(), cluster.nodes(), &args);
  inside_serve = false;
  if (average_) average_->store();
  if (compares) from_ordered_keys(reducer, args.recv.buffer, bytes);

  // These stores pair with the kernel's loads that wait for a free slot and for a chunk.
  ChannelEnd& end = link_.local[channel()];
  std::atomic_ref(end.freed[kSimple]).store(ticket(), std::memory_order_release);
  std::atomic_ref(end.published).store(ticket(), std::memory_order_release);
  ++served_;
  return error;
}

bool Collnet::serving() { return inside_serve; }

}  // namespace gpucoll
