#include "transports/ucx/chunk_queue.hpp"

#include "transports/ucx/ll_flags.hpp"
#include "transports/ucx/port.hpp"
#include "util/hash.hpp"

namespace gpucoll {
namespace {

/// UCX buffers chunks that arrive before their receive is posted. To bound that memory, one in this
/// many of the chunks that need no grant is sent synchronously.
constexpr uint64_t kChunksPerSyncSend = 8;

std::span<Pack> packs_of(const Worker::Memory& payload) {
  return {reinterpret_cast<Pack*>(payload.address), LlFormat::frames(payload.bytes)};
}

Copy2d copy_of(const std::byte* to, const std::byte* from, uint64_t bytes) {
  return {reinterpret_cast<uintptr_t>(to), reinterpret_cast<uintptr_t>(from), bytes};
}

}  // namespace

ChunkQueue::ChunkQueue(ProxyOp& op, Port& port, const Link& link, bool sends, uint32_t channel,
                       ChunkOrder order)
    : op(op),
      port(port),
      link_(link),
      sends_(sends),
      channel_(channel),
      order_(std::move(order)),
      next_(order_.next()) {
  for (uint64_t ticket = 1; is_ll() && ticket <= kFifoSlots; ++ticket)
    clear_ll_flags(slot(ticket), op.program->chunk_bytes);
}

/// A grant cannot be taken back, so the arena then stays registered, and is never used again.
ChunkQueue::~ChunkQueue() {
  for (uint64_t ticket = completed_ + 1; !sends_ && ticket <= opened_; ++ticket) {
    const Transit& chunk = chunks_[ticket % kFifoSlots];
    if (!chunk.is_put) continue;
    chunk.path->in->worker->keep(chunk.path->in->registrations[Regions::arena]);
    op.spoiled = true;
  }
}

uint64_t ChunkQueue::awaited_peer() const {
  if (failed_peer_ != 0) return failed_peer_;
  if (completed_ < opened_) return chunks_[(completed_ + 1) % kFifoSlots].path->peer;
  return next_ ? next_->peer : last_path_->peer;
}

void ChunkQueue::advance(int64_t& put_budget) {
  const auto after = [&](uint64_t count) -> Transit& { return chunks_[(count + 1) % kFifoSlots]; };
  for (; next_ && opened_ < completed_ + kFifoSlots && open(after(opened_), opened_ + 1); ++opened_)
    next_ = order_.next();
  const uint64_t before = completed_;
  if (sends_) {
    while (started_ < opened_ && start_send(after(started_), started_ + 1, put_budget)) ++started_;
    while (emitted_ < started_ && emit_message(after(emitted_), emitted_ + 1, put_budget))
      ++emitted_;
    for (; completed_ < emitted_; ++completed_) {
      Transit& chunk = after(completed_);
      if (!is_over(*chunk.path->out->worker, chunk.message, chunk)) break;
    }
  } else {
    while (completed_ < opened_ && finish_receive(after(completed_), completed_ + 1)) ++completed_;
  }
  if (completed_ != before) hand_to_kernel();
}

/// Finds the next chunk's path, and posts the receive that comes first for that chunk.
bool ChunkQueue::open(Transit& chunk, uint64_t ticket) {
  // This load pairs with the kernel's store of a credit.
  if (!sends_ && ticket > kFifoSlots + std::atomic_ref(counter(link_.remote[channel_], true))
                                           .load(std::memory_order_acquire))
    return false;
  if (last_path_ == nullptr || last_path_->peer != next_->peer) {
    failed_peer_ = next_->peer;
    PeerPath* path = port.path(next_->peer, channel_);
    failed_peer_ = 0;
    if (path == nullptr) {
      op.awaits_announcement = true;
      return false;
    }
    last_path_ = path;
  }
  chunk.path = last_path_;
  chunk.bytes = next_->bytes;
  chunk.granted = !is_ll() && chunk.bytes > chunk.path->most_ungranted_bytes;
  chunk.is_put = chunk.granted && chunk.path->puts;
  if (!op.may_copy && !is_ll() && uses_mirror(chunk)) {
    failed_peer_ = next_->peer;
    throw Error(Error::Kind::usage, "stream calls to that rank need coll_gpucoll_gdr=off");
  }
  if ((sends_ || chunk.granted) && chunk.path->connection == 0) port.connect(*chunk.path);
  if (!sends_) {
    post_receive(chunk, ticket);
  } else if (chunk.granted) {
    chunk.grant = chunk.path->in->worker->receive(tag_of(next_->peer, true), grant_of(ticket));
  }
  return true;
}

void ChunkQueue::post_receive(Transit& chunk, uint64_t ticket) {
  const PeerPath& path = *chunk.path;
  chunk.message = path.in->worker->receive(
      tag_of(path.peer, false), chunk.is_put ? Worker::Memory{} : data_of(chunk, ticket));
  if (!chunk.granted) return;
  const Worker::Memory grant = grant_of(ticket);
  (*grants_)[ticket % kFifoSlots] = {op.regions->arena_id, reinterpret_cast<uint64_t>(slot(ticket)),
                                     chunk.bytes, op.reads_back ? 1U : 0U};
  chunk.grant = path.out->worker->send(path.connection, tag_of(op.own_id, true), grant, false);
}

/// Waits for the kernel and the grant. Then brings the data to where UCX reads it, and puts it.
bool ChunkQueue::start_send(Transit& chunk, uint64_t ticket, int64_t& put_budget) {
  if (is_ll()) {
    CpuMachine machine(0, 1);
    return LlFormat::begun(machine, slot(ticket), ticket) &&
           strip_ll_flags(slot(ticket), ticket, packs_of(data_of(chunk, ticket)));
  }
  PeerPath& path = *chunk.path;
  // This load pairs with the kernel's `publish`.
  if (ticket > std::atomic_ref(link_.remote[channel_].published).load(std::memory_order_acquire) ||
      (chunk.is_put && put_budget <= 0) || !is_over(*path.in->worker, chunk.grant, chunk))
    return false;
  const Grant grant = chunk.is_put ? (*grants_)[ticket % kFifoSlots] : Grant{};
  if (chunk.is_put && grant.bytes < chunk.bytes)
    throw Error(Error::Kind::remote, "a message is longer than its receive");
  if (chunk.is_put && !port.find_key(path, grant.arena_id)) {
    op.awaits_announcement = true;
    return false;
  }
  if (uses_mirror(chunk))
    op.device->copy_beside_kernels(
        copy_of(data_of(chunk, ticket).address, slot(ticket), chunk.bytes));
  if (!chunk.is_put) return true;
  Worker& worker = *path.out->worker;
  chunk.put = worker.put(path.connection, data_of(chunk, ticket), {grant.address, path.key});
  chunk.flush = worker.flush(path.connection);
  chunk.read_back = grant.read_back != 0;
  put_budget -= chunk.bytes;
  bytes_in_flight_ += chunk.bytes;
  return true;
}

/// UCX orders no message behind a put, not even after a fence, since the two may take different
/// lanes. So the signal waits for the put and for its flush. Either alone would not do: a put may
/// complete while the data is on its way, and a flush of cuda_ipc waits for nothing.
bool ChunkQueue::emit_message(Transit& chunk, uint64_t ticket, int64_t& put_budget) {
  PeerPath& path = *chunk.path;
  Worker& worker = *path.out->worker;
  if (!is_over(worker, chunk.put, chunk) || !is_over(worker, chunk.flush, chunk)) return false;
  if (std::exchange(chunk.read_back, false)) {
    const uint64_t last_word = op.regions->memory[Regions::payloads].bytes - sizeof(uint64_t);
    chunk.put = worker.get(path.connection,
                           port.part(*path.out, Regions::payloads, last_word, sizeof(uint64_t)),
                           {(*grants_)[ticket % kFifoSlots].address, path.key});
    return false;
  }
  if (chunk.is_put) {
    put_budget += chunk.bytes;
    bytes_in_flight_ -= chunk.bytes;
  }
  // Short calls would never reach a synchronous send, so the path also has one in 256 of its own.
  // Only a collective may wait for its receiver like that.
  const bool sync = !chunk.granted &&
                    (ticket % kChunksPerSyncSend == 0 ||
                     (op.program->kernel != KernelKind::sendrecv && ++path.unsynchronized == 0));
  chunk.message = worker.send(path.connection, tag_of(op.own_id, false),
                              chunk.is_put ? Worker::Memory{} : data_of(chunk, ticket), sync);
  return true;
}

bool ChunkQueue::finish_receive(Transit& chunk, uint64_t ticket) {
  if (!is_over(*chunk.path->out->worker, chunk.grant, chunk) ||
      !is_over(*chunk.path->in->worker, chunk.message, chunk))
    return false;
  if (is_ll()) {
    add_ll_flags(packs_of(data_of(chunk, ticket)), ticket, slot(ticket));
  } else if (uses_mirror(chunk)) {
    op.device->copy_beside_kernels(
        copy_of(slot(ticket), data_of(chunk, ticket).address, chunk.bytes));
  } else if (op.flushes && !chunk.is_put) {
    op.device->flush_rdma_writes();
  }
  return true;
}

/// Releases a request once it is complete. A receive outlasts a broken connection, so this also
/// checks the connection if the chunk uses it.
bool ChunkQueue::is_over(Worker& worker, Worker::Request& request, const Transit& chunk) {
  if (!request.handle && request.failure == nullptr) return true;
  const bool pending = worker.pending(request);
  const PeerPath& path = *chunk.path;
  if (pending && !sends_ && !chunk.granted) return false;
  if (const char* failure =
          pending ? path.out->worker->failure(path.connection) : worker.failure(request)) {
    failed_peer_ = path.peer;
    throw Error(Error::Kind::remote, "{}", failure);
  }
  if (!pending) request = {};
  return !pending;
}

/// This store pairs with the kernel's wait for a credit, and with its `can_receive`.
void ChunkQueue::hand_to_kernel() {
  std::atomic_ref(counter(link_.local[channel_], sends_))
      .store(completed_, std::memory_order_release);
}

uint64_t& ChunkQueue::counter(ChannelEnd& end, bool of_credits) const {
  return of_credits ? end.freed[static_cast<int>(op.program->protocol)] : end.published;
}

std::byte* ChunkQueue::slot(uint64_t ticket) const {
  return slot_of(*op.program, link_, sends_, channel_, ticket);
}

bool ChunkQueue::uses_mirror(const Transit& chunk) const {
  const PeerPath& path = *chunk.path;
  return op.device_slots && (path.copies || (sends_ ? path.out : path.in)->copies);
}

/// Returns where UCX reads or writes a chunk's data.
Worker::Memory ChunkQueue::data_of(const Transit& chunk, uint64_t ticket) {
  PeerPath::Side& side = *(sends_ ? chunk.path->out : chunk.path->in);
  // Half of an LL slot is flags.
  if (is_ll())
    return port.part(side, Regions::payloads, (slot(ticket) - op.ll_slots) / 2, chunk.bytes);
  return port.part(side, uses_mirror(chunk) ? Regions::mirror : Regions::arena,
                   slot(ticket) - op.regions->memory[Regions::arena].address, chunk.bytes);
}

Worker::Memory ChunkQueue::grant_of(uint64_t ticket) {
  if (!grants_) grants_ = std::make_shared<std::array<Grant, kFifoSlots>>();
  return {reinterpret_cast<std::byte*>(&(*grants_)[ticket % kFifoSlots]), sizeof(Grant), false,
          grants_};
}

/// A hash is odd, so a grant's tag differs from that of every chunk.
uint64_t ChunkQueue::tag_of(uint64_t sender, bool is_grant) const {
  return mix(op.tag + channel_, sender) - (is_grant ? 1 : 0);
}

}  // namespace gpucoll
