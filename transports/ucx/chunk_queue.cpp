#include "transports/ucx/chunk_queue.hpp"

#include "backends/cpu/machine.hpp"
#include "kernels/protocol/ll.hpp"

namespace gpucoll {
namespace {

/// UCX buffers chunks that arrive before their receive is posted. To bound that memory, one send in
/// this many is synchronous.
constexpr uint64_t kChunksPerSyncSend = 8;

}  // namespace

Link lay_out_link(ChannelEnd* ends, std::byte* slots, int channels, uint32_t slot_bytes) {
  return {ends, ends + channels, slots, slots + fifo_bytes(channels, slot_bytes)};
}

void rewind_link(const Link& link, int channels) {
  for (int channel = 0; channel < channels; ++channel) {
    link.local[channel] = link.remote[channel] = {};
    link.local[channel].arrivals = UINT64_MAX;
  }
}

ChunkQueue::ChunkQueue(ProxyOp& op, const Flow& flow, bool sends, uint32_t channel, uint64_t tag)
    : op(op), flow(flow), sends(sends), channel(channel), tag_(tag) {
  find_next_chunk();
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
  return (sends ? flow.link.outbound : flow.link.inbound) +
         (channel * kFifoSlots + ticket % kFifoSlots) * op.program->slot_bytes;
}

bool ChunkQueue::take_chunk(const BoundStep& step, uint32_t iteration) {
  const uint64_t offset = chunk_offset(*op.program, step, channel, iteration);
  next_bytes_ =
      std::min<uint64_t>(step.bytes - std::min(offset, step.bytes), op.program->chunk_bytes);
  return next_bytes_ > 0;
}

/// Visits the steps in the same order as the thread block that runs this channel.
void ChunkQueue::find_next_chunk() {
  const Program& program = *op.program;
  const std::vector<BoundStep>& steps = sends ? flow.sends : flow.receives;
  // The sendrecv kernel finishes each message before the next.
  for (; program.kernel == KernelKind::sendrecv && step_ < steps.size(); ++step_, iteration_ = 0) {
    if (take_chunk(steps[step_], iteration_++)) return;
  }
  for (; iteration_ < program.rounds; ++iteration_, step_ = 0) {
    while (step_ < steps.size()) {
      if (take_chunk(steps[step_++], iteration_)) return;
    }
  }
  next_bytes_ = 0;
}

bool ChunkQueue::may_begin(uint64_t ticket) {
  ChannelEnd& end = flow.link.remote[channel];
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
  for (; next_bytes_ > 0 && may_begin(begun_ + 1); ++begun_, find_next_chunk()) {
    const uint64_t ticket = begun_ + 1;
    Worker::Memory chunk{slot(ticket), next_bytes_, op.on_gpu, op.arena};
    if (is_ll()) {
      std::vector<Pack>& payload = (*payloads_)[ticket % kFifoSlots];
      payload.resize(LlFormat::frames(next_bytes_));
      if (sends && !strip_flags(ticket, payload)) return;
      chunk.address = reinterpret_cast<std::byte*>(payload.data());
      chunk.owner = payloads_;
    }
    requests_[ticket % kFifoSlots] =
        sends ? worker.send(connection, tag_, chunk, ticket % kChunksPerSyncSend == 0)
              : worker.receive(tag_, chunk);
  }
}

const char* ChunkQueue::complete_chunks(Worker& worker) {
  if (const char* failure = sends ? worker.failure(connection) : nullptr) return failure;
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
  ChannelEnd& end = flow.link.local[channel];
  std::atomic_ref(sends ? end.freed[protocol_index()] : end.published)
      .store(completed_, std::memory_order_release);
  return nullptr;
}

}  // namespace gpucoll
