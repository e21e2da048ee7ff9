#include "core/control/vote_inbox.hpp"

namespace gpucoll {

void VoteInbox::send(uint64_t peer, std::span<const Header> headers,
                     std::span<const std::byte> data) {
  Writer writer;
  writer.bytes.reserve(headers.size_bytes() + data.size() + 2 * sizeof(size_t));
  writer.value(headers.size());
  for (const Header& header : headers) writer.value(header);
  network.send_message(peer, writer.field(data).bytes);
}

void VoteInbox::collect() {
  for (const Network::Message& message : network.take_messages()) receive(message);
  for (auto packet = packets.begin(); packet != packets.end();)
    packet = keep_or_answer(*packet) ? std::next(packet) : packets.erase(packet);
}

void VoteInbox::receive(const Network::Message& message) {
  Reader reader(message.body);
  if (message.is_error) {
    if (const auto record = reader.value<ErrorRecord>(); !has_failed(record.call))
      control_.publish(record);
    return;
  }
  for (auto left = reader.value<size_t>(); left > 0; --left) {
    const auto header = reader.value<Header>();
    const std::span data = left == 1 ? reader.field() : std::span<const std::byte>();
    packets.push_back({header, message.sender, {data.begin(), data.end()}});
  }
}

/// Returns whether the packet is for a call that this process is in, or has yet to reach.
bool VoteInbox::keep_or_answer(Packet& packet) {
  const std::optional<CallId>& call_id = packet.call_id;
  const bool is_open = subscribed_.contains(packet.tag);
  const bool failed = !is_open && has_failed(call_id ? call_id->with_start(0).tag() : packet.tag);
  const bool is_ahead = !is_open && !failed && !(call_id && has_reached(*call_id));
  // A call that has failed here fails everywhere, so a veto cannot make its ranks disagree.
  if (packet.kind == Kind::veto_request && (is_ahead || failed || unvoted.contains(packet.tag))) {
    answer(packet, Kind::veto);
    packet.kind = Kind::promise;
  }
  if (is_open) return true;
  if (is_ahead) return packet.kind != Kind::refusal && packet.kind != Kind::veto;
  if (packet.kind != Kind::vote || failed || !call_id || call_id->start != 0) return false;
  if (packet.vote.memories.invites) {
    control_.own().invitations.add(
        {mix(call_id->team, call_id->generation), packet.vote.first.signature});
  }
  answer(packet, Kind::refusal);
  return false;
}

void VoteInbox::answer(const Packet& packet, Kind kind) {
  const Header header{kind, packet.tag, packet.call_id};
  send(packet.sender, {&header, 1});
}

bool VoteInbox::has_reached(const CallId& call_id) const {
  if (!control_.has_announced(call_id)) return false;
  const auto latest = starts.find(call_id.with_start(0).tag());
  return latest == starts.end() || latest->second >= call_id.start;
}

bool VoteInbox::has_failed(uint64_t call) const {
  return ShmControl::find_error_record(control_.own(), call) != nullptr;
}

bool VoteInbox::may_owe_refusal() const {
  return std::ranges::any_of(packets, [](const Packet& packet) {
    return packet.kind == Kind::vote && packet.call_id && packet.call_id->start == 0 &&
           packet.call_id->number != CallId::kNever;
  });
}

}  // namespace gpucoll
