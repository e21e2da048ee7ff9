#include "core/agree/message_proxy.hpp"

#include "transports/ucx/ll_flags.hpp"

namespace gpucoll {
namespace {

/// A vote waits this long for its chunk. A kernel that takes longer is behind the application's
/// work, or needs a chunk from a node that is waiting for this very vote.
constexpr std::chrono::microseconds kLongestHold(100);

using LlChunk = std::array<Pack, kLlChunkBytes / sizeof(Pack)>;

std::atomic_ref<uint64_t> ll_credit(ChannelEnd& end) {
  return std::atomic_ref(end.freed[static_cast<int>(Protocol::ll)]);
}

}  // namespace

MessageProxy::MessageProxy(Team& team, MessageLinks& links, const CallId& call_id, int attempt,
                           const Program& program, std::span<const Flow> flows)
    : team_(team),
      inbox_(*team.process().vote_inbox()),
      header_{VoteInbox::Kind::chunk, call_id.tag(), call_id, attempt},
      subscription_(inbox_, header_.tag) {
  for (const Flow& flow : flows) {
    sends_.push_back(list_messages(links.end_of(flow.link), program, flow.sends));
    receives_.push_back(list_messages(links.end_of(flow.link), program, flow.receives));
  }
}

MessageProxy::Queue MessageProxy::list_messages(MessageLinks::End& end, const Program& program,
                                                std::span<const Leg> legs) {
  Queue queue{&end};
  std::map<uint64_t, int> earlier;
  std::vector orders = ChunkOrder::of_channels(program, legs);
  while (const std::optional next = orders[0].next())
    queue.messages.push_back({next->peer, next->bytes, earlier[next->peer]++});
  return queue;
}

bool MessageProxy::progress(bool collects) {
  bool finished = true;
  for (Queue& queue : sends_) {
    while (!queue.left().empty() && try_to_send(*queue.end, queue.left()[0])) ++queue.done;
    finished = finished && queue.left().empty();
  }
  if (holds_votes()) {
    const auto now = Network::Clock::now();
    if (!release_at_) release_at_ = now + kLongestHold;
    if (now > *release_at_) release_votes();
  }
  if (receive_all()) return finished;
  if (!collects) return false;
  inbox_.collect();
  if (receive_all()) return finished;
  for (const Queue& queue : receives_) {
    if (!queue.left().empty() && !abandoned_)
      inbox_.network.check(queue.left()[0].peer, Network::is_overdue(begun_));
  }
  return false;
}

/// Returns whether the kernel has got all of its chunks.
bool MessageProxy::receive_all() {
  bool finished = true;
  for (Queue& queue : receives_) {
    while (!queue.left().empty() && try_to_receive(*queue.end, queue.left()[0])) ++queue.done;
    finished = finished && queue.left().empty();
  }
  return finished;
}

bool MessageProxy::try_to_send(MessageLinks::End& end, const Message& message) {
  const uint64_t ticket = end.sent + 1;
  LlChunk chunk;  // NOLINT(*-member-init): only the part that is filled in is read
  const std::span packs = std::span(chunk).first(LlFormat::frames(message.bytes));
  if (!strip_ll_flags(LlFormat::slot(end.link.outbound, 0, ticket), ticket, packs)) return false;
  // This store pairs with the kernel's wait for a credit.
  if (!end.device_counters) ll_credit(*end.link.local).store(ticket, std::memory_order_release);
  end.sent = ticket;
  if (abandoned_) return true;

  std::vector<VoteInbox::Header> headers;
  for (const auto& [peer, vote] : votes_) {
    if (peer == message.peer) headers.push_back(vote);
  }
  std::erase_if(votes_, [&](const auto& held) { return held.first == message.peer; });
  headers.emplace_back(header_).number = message.number;
  inbox_.send(message.peer, headers, std::as_bytes(packs).first(message.bytes));
  return true;
}

bool MessageProxy::try_to_receive(MessageLinks::End& end, const Message& message) {
  const uint64_t ticket = end.received + 1;
  // This load pairs with the kernel's store of a credit.
  if (!end.device_counters &&
      ticket > ll_credit(*end.link.remote).load(std::memory_order_acquire) + kFifoSlots)
    return false;
  Bytes data;
  if (!abandoned_) {
    const auto packet = std::ranges::find_if(inbox_.packets, [&](const VoteInbox::Packet& one) {
      return one.kind == header_.kind && one.tag == header_.tag && one.attempt == header_.attempt &&
             one.sender == message.peer && one.number == message.number;
    });
    if (packet == inbox_.packets.end()) return false;
    data = std::move(packet->data);
    inbox_.packets.erase(packet);
  }
  // A chunk has another size only if the calls do not match, and then the vote will not pass.
  std::vector<Pack> packs(LlFormat::frames(message.bytes));
  std::copy_n(data.begin(), std::min<size_t>(data.size(), message.bytes),
              std::as_writable_bytes(std::span(packs)).begin());
  std::byte* slot = LlFormat::slot(end.link.inbound, 0, ticket);
  add_ll_flags(packs, ticket, slot);
  if (CpuMachine machine(0, 1); LlFormat::scrubs(machine, ticket))
    LlFormat::blank(machine, slot, ticket, packs.size(), 1);
  end.received = ticket;
  return true;
}

bool MessageProxy::carry(uint64_t peer, const VoteInbox::Header& vote) {
  const auto has_chunk = [&](const Queue& queue) {
    return std::ranges::count(queue.left(), peer, &Message::peer) > 0;
  };
  if (abandoned_ || std::ranges::none_of(sends_, has_chunk)) return false;
  votes_.emplace_back(peer, vote);
  release_at_.reset();
  return true;
}

void MessageProxy::release_votes() {
  team_.add(counter_vote_messages, votes_.size());
  for (const auto& [peer, vote] : std::exchange(votes_, {})) inbox_.send(peer, {&vote, 1});
}

void MessageProxy::abandon() {
  release_votes();
  abandoned_ = true;
}

}  // namespace gpucoll
