#include "core/control/vote_inbox.hpp"

namespace gpucoll {

void VoteInbox::collect() {
  const auto has_failed = [&](uint64_t call) {
    return ShmControl::find_error_record(control_.own(), call) != nullptr;
  };
  for (const Network::Message& message : network.take_messages()) {
    Reader reader(message.body);
    if (!message.is_error) {
      packets.emplace_back(reader.value<Packet>()).sender = message.sender;
    } else if (const auto record = reader.value<ErrorRecord>(); !has_failed(record.call)) {
      control_.publish(record);
    }
  }
  packets.remove_if([&](Packet packet) {
    if (open.contains(packet.tag)) return false;
    if (!packet.vote || has_failed(packet.tag)) return true;
    if (!packet.call_id || !control_.has_announced(*packet.call_id)) return false;
    packet.vote.reset();
    network.send_message(packet.sender, std::as_bytes(std::span(&packet, 1)));
    return true;
  });
}

bool VoteInbox::may_owe_refusal() const {
  return std::ranges::any_of(packets, [](const Packet& packet) {
    return packet.call_id && packet.call_id->number != CallId::kNever;
  });
}

}  // namespace gpucoll
