#include "transports/ucx/network.hpp"

#include <algorithm>
#include <utility>

namespace gpucoll {

Network::Network(std::unique_ptr<Worker> control, uint64_t id, const std::string& name)
    : id_(id),
      name_(name),
      control_(std::move(control)),
      contact_(Writer()
                   .value(id)
                   .field(std::as_bytes(std::span(name)))
                   .field(control_->address())
                   .bytes) {}

uint64_t Network::meet(std::span<const std::byte> contact) {
  Reader reader(contact);
  const auto id = reader.value<uint64_t>();
  const std::span name = reader.field();
  const std::span address = reader.field();
  Peer& peer = peers_[id];
  peer.name.assign(reinterpret_cast<const char*>(name.data()), name.size());
  peer.control_address.assign(address.begin(), address.end());
  return id;
}

void Network::tell(uint64_t peer, std::span<const std::byte> body) {
  post(peer, Kind::message, body);
}

/// A process with only host buffers has met nobody, and yet it may have to answer.
void Network::post(uint64_t peer, Kind kind, std::span<const std::byte> body) {
  const Peer& receiver = peers_.at(peer);
  if (!control_->knows(peer)) control_->connect(peer, receiver.control_address);
  Writer writer;
  writer.value(id_).value(kind).field(
      std::span(contact_).first(receiver.knows_us ? 0 : contact_.size()));
  writer.field(body);
  ++traffic_.messages;
  traffic_.bytes += writer.bytes.size();
  control_->tell(peer, std::move(writer.bytes));
}

void Network::listen() {
  control_->progress();
  for (const Bytes& bytes : control_->take_messages()) {
    Reader reader(bytes);
    const auto sender = reader.value<uint64_t>();
    const auto kind = reader.value<Kind>();
    if (const std::span contact = reader.field(); !contact.empty()) meet(contact);
    const std::span body = reader.field();
    Peer& peer = peers_.at(sender);
    peer.knows_us = true;
    ++received_;
    if (kind == Kind::invitation) {
      peer.data_address.assign(body.begin(), body.end());
    } else {
      messages.push_back({sender, {body.begin(), body.end()}});
    }
  }
}

void Network::check(uint64_t peer) const {
  const char* failure = control_->failure(peer);
  if (failure == nullptr && data_) failure = data_->failure(peer);
  if (failure == nullptr) return;
  throw Error(Error::Kind::system, name_, " cannot reach ", name_of(peer), " (UCX: ", failure,
              "). If that rank is alive, check that UCX_NET_DEVICES and UCX_TLS name a network "
              "that joins the two hosts.");
}

void Network::open_data(const std::string& devices) {
  data_ = make_worker(Worker::Role::data, devices);
}

void Network::invite(uint64_t peer) {
  if (!std::exchange(peers_.at(peer).invited, true)) post(peer, Kind::invitation, data_->address());
}

bool Network::may_send(uint64_t peer) {
  if (!data_->knows(peer)) {
    listen();
    const Bytes& address = peers_.at(peer).data_address;
    if (address.empty()) return false;
    data_->connect(peer, address);
  }
  return data_->failure(peer) == nullptr;
}

Worker::Request Network::send(uint64_t peer, uint64_t tag, const Worker::Memory& chunk) {
  ++traffic_.messages;
  traffic_.bytes += chunk.bytes;
  return data_->send(peer, tag, chunk);
}

Worker::Request Network::receive(uint64_t tag, const Worker::Memory& chunk) {
  ++received_;
  return data_->receive(tag, chunk);
}

int Network::connected_peers() const {
  return static_cast<int>(std::ranges::count_if(peers_, [&](const auto& peer) {
    return control_->knows(peer.first) || (data_ && data_->knows(peer.first));
  }));
}

}  // namespace gpucoll
