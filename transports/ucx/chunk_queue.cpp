#include "transports/ucx/chunk_queue.hpp"

#include "backends/cpu/machine.hpp"
#include "kernels/protocol/ll.hpp"
#include "util/hash.hpp"

namespace gpucoll {
namespace {

/// UCX buffers chunks that arrive before their receive is posted. To bound that memory, one send in
/// this many is synchronous.
constexpr uint64_t kChunksPerSyncSend = 8;

}  // namespace

ChunkQueue::ChunkQueue(ProxyOp& op, const Link& link, bool sends, uint32_t channel, ChunkOrder order)
    : op(op), link(link), sends(sends), channel(channel), order_(std::move(order)), next_(order_.next()) {
  if (!is_ll() || done()) return;
  payloads_ = std::make_shared<std::array<std::vector<Pack>, kFifoSlots>>();
  // Tickets restart with each call, so an earlier call's flags would match unless cleared.
  CpuMachine machine(0, 1);
  for (uint64_t ticket = 1; ticket <= kFifoSlots; ++ticket) {
    for (uint32_t frame = 0; frame < LlFormat::frames(op.program->chunk_bytes); ++frame) {
      LlFormat::send(machine, slot(ticket), frame, 0, {Pack{}});
    }
  }
}

std::byte* ChunkQueue::slot(uint64_t ticket) const {
  return (sends ? link.outbound : link.inbound) +
         (channel * kFifoSlots + ticket % kFifoSlots) * op.program->slot_bytes;
}

/// At both ends, a channel uses the same data worker in every call.
bool ChunkQueue::connect(Worker& worker, uint64_t peer) {
  if (peer == connected_peer_) return true;
  const std::span addresses = op.addresses_of(peer);
  if (addresses.empty()) {
    op.lacks_addresses = true;
    return false;
  }
  const Bytes& address = addresses[channel % addresses.size()];
  connection_ = mix(peer, address);
  connected_peer_ = peer;
  if (!worker.knows(connection_)) worker.connect(connection_, address);
  return true;
}

bool ChunkQueue::may_begin(uint64_t ticket) {
  ChannelEnd& end = link.remote[channel];
  // These loads pair with the kernel's store of a credit, and with its `publish`.
  if (!sends)
    return ticket <= std::atomic_ref(end.freed[protocol_index()]).load(std::memory_order_acquire) +
                         kFifoSlots;
  if (!is_ll()) return ticket <= std::atomic_ref(end.published).load(std::memory_order_acquire);
  CpuMachine machine(0, 1);
  return LlFormat::begun(machine, slot(ticket), ticket);
}

/// Returns false if the kernel has not written all of the chunk yet.
bool ChunkQueue::strip_flags(uint64_t ticket, std::span<Pack> packs) const {
  CpuMachine machine(0, 1);
  for (uint32_t frame = 0; frame < packs.size(); ++frame) {
    CpuMachine::LinePart parts[2];
    LlFormat::fetch(machine, slot(ticket), frame, parts);
    if (!LlFormat::arrived(machine, frame, ticket, parts)) return false;
    LlFormat::strip_flags(frame, parts);
    packs[frame] = parts[0].pack;
  }
  return true;
}

void ChunkQueue::begin_chunks(Worker& worker) {
  for (; next_ && may_begin(begun_ + 1); ++begun_, next_ = order_.next()) {
    if (sends && !connect(worker, next_->peer)) return;
    const uint64_t ticket = begun_ + 1;
    Worker::Memory chunk{slot(ticket), next_->bytes, op.on_gpu, op.arena};
    if (is_ll()) {
      std::vector<Pack>& payload = (*payloads_)[ticket % kFifoSlots];
      payload.resize(LlFormat::frames(next_->bytes));
      if (sends && !strip_flags(ticket, payload)) return;
      chunk.address = reinterpret_cast<std::byte*>(payload.data());
      chunk.owner = payloads_;
    }
    const uint64_t tag = mix(op.tag + channel, sends ? op.own_id : next_->peer);
    peers_[ticket % kFifoSlots] = next_->peer;
    requests_[ticket % kFifoSlots] =
        sends ? worker.send(connection_, tag, chunk, ticket % kChunksPerSyncSend == 0)
              : worker.receive(tag, chunk);
  }
}

const char* ChunkQueue::complete_chunks(Worker& worker) {
  if (const char* failure = sends ? worker.failure(connection_) : nullptr) return failure;
  const uint64_t before = completed_;
  for (; completed_ < begun_; ++completed_) {
    const uint64_t ticket = completed_ + 1;
    Worker::Request& request = requests_[ticket % kFifoSlots];
    if (worker.pending(request)) break;
    if (const char* failure = worker.failure(request)) return failure;
    request = {};
    if (sends || !is_ll()) continue;
    const std::vector<Pack>& payload = (*payloads_)[ticket % kFifoSlots];
    CpuMachine machine(0, 1);
    for (uint32_t frame = 0; frame < payload.size(); ++frame)
      LlFormat::send(machine, slot(ticket), frame, ticket, {payload[frame]});
  }
  if (completed_ == before) return nullptr;
  // The NIC has issued its writes, but a kernel that is already running may not see them yet.
  if (op.flusher != nullptr && !sends) op.flusher->flush_rdma_writes();
  // This store pairs with the kernel's wait for a credit, and with its `can_receive`.
  ChannelEnd& end = link.local[channel];
  std::atomic_ref(sends ? end.freed[protocol_index()] : end.published)
      .store(completed_, std::memory_order_release);
  return nullptr;
}

}  // namespace gpucoll
