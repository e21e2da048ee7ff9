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
    if (kind == Kind::invitation) {
      Reader addresses(body);
      for (int count = addresses.value<int>(); count > 0; --count) {
        const std::span address = addresses.field();
        peer.pumps.emplace_back(address.begin(), address.end());
      }
    } else {
      messages.push_back({sender, {body.begin(), body.end()}});
    }
  }
}

void Network::check(uint64_t peer) const {
  if (const char* failure = control_->failure(peer)) give_up_on(peer, failure);
}

void Network::give_up_on(uint64_t peer, const char* failure) const {
  throw Error(Error::Kind::system, name_, " cannot reach ", name_of(peer), " (UCX: ", failure,
              "). If that rank is alive, check that UCX_NET_DEVICES and UCX_TLS name a network "
              "that joins the two hosts.");
}

void Network::open_pumps(const std::string& devices, int count) {
  const Worker::Role role = control_->has_rdma() ? Worker::Role::data : Worker::Role::data_over_tcp;
  for (int index = 0; index < count; ++index)
    pumps_.emplace_back(make_worker(role, devices), index > 0);
}

bool Network::drain() {
  constexpr std::chrono::microseconds kInterval(50);
  const auto now = std::chrono::steady_clock::now();
  if (now - drained_ < kInterval) return false;
  drained_ = now;
  for (Pump& pump : pumps_) pump.drain();
  return true;
}

void Network::invite(uint64_t peer) {
  if (std::exchange(peers_.at(peer).invited, true)) return;
  Writer writer;
  writer.value(static_cast<int>(pumps_.size()));
  for (const Pump& pump : pumps_) writer.field(pump.address());
  post(peer, Kind::invitation, writer.bytes);
}

Worker::Traffic Network::traffic() const {
  Worker::Traffic sum = control_->traffic();
  for (const Pump& pump : pumps_) {
    const Worker::Traffic part = pump.traffic();
    sum = {sum.messages + part.messages, sum.bytes + part.bytes, sum.receives + part.receives};
  }
  return sum;
}

uint64_t Network::activity() const {
  const Worker::Traffic sum = traffic();
  return sum.messages + sum.receives;
}

int Network::connected_peers() const {
  return static_cast<int>(std::ranges::count_if(peers_, [&](const auto& peer) {
    return control_->knows(peer.first) || peer.second.knows_us;
  }));
}

}  // namespace gpucoll
