#include "transports/ucx/port.hpp"

#include <utility>

#include "util/hash.hpp"

namespace gpucoll {
namespace {

/// UCX stores a message that arrives before its receive is posted, and all ranks may send to one at
/// once. So the larger the job, the smaller the chunks that may be sent without a grant.
uint32_t count_ungranted_bytes(const Announcement& own, const Announcement& other, bool puts,
                               int job_size) {
  constexpr int kSmallJob = 16;
  if (puts && (own.device_slots || other.device_slots)) return 0;
  if (!puts && job_size <= kSmallJob) return UINT32_MAX;
  return std::min(8 * kKiB, 4 * kMiB / job_size);
}

}  // namespace

Port::Port(Network& network, uint64_t proxy_id, const Regions& regions, DataWorker& data_worker,
           uint32_t index, uint32_t count)
    : data_worker(data_worker),
      network_(network),
      proxy_id_(proxy_id),
      regions_(regions),
      own_{.index = index,
           .count = count,
           .abilities = data_worker.home().abilities(),
           .device_slots = data_worker.setup().device_slots,
           .subnet = data_worker.setup().subnet,
           .address = data_worker.home().address()} {
  const std::unique_lock held = data_worker.lock();
  try {
    PeerPath::Side& home = side_of(data_worker.home());
    for (const Regions::Name region : {Regions::arena, Regions::payloads}) part(home, region, 0, 0);
    own_.keys[regions.arena_id] = home.registrations[Regions::arena]->key;
    // If a later arena got this one's address, a peer's put over cuda_ipc would first close its old
    // mapping. That waits for the peer's kernel, which waits for the put.
    if (own_.abilities.medium == Worker::Medium::stand_in && regions.memory[Regions::arena].on_gpu)
      home.worker->keep(home.registrations[Regions::arena]);
  } catch (...) {
    sides_.clear();  // while the lock is held
    throw;
  }
}

Port::~Port() {
  const std::unique_lock held = data_worker.lock();
  sides_.clear();
}

PeerPath::Side& Port::side_of(Worker& worker) {
  const bool copies = &worker != &data_worker.home();
  return sides_.try_emplace(&worker, PeerPath::Side{.worker = &worker, .copies = copies})
      .first->second;
}

Worker::Memory Port::part(PeerPath::Side& side, Regions::Name region, uint64_t offset,
                          uint64_t bytes) {
  const Worker::Memory& whole = regions_.memory[region];
  std::shared_ptr<Worker::Registration>& registration = side.registrations[region];
  if (!registration) registration = side.worker->register_memory(whole);
  return {whole.address + offset, bytes, whole.on_gpu, registration, registration->handle};
}

PeerPath* Port::path(uint64_t peer_id, uint32_t channel) {
  const auto [found, is_new] = peers_.try_emplace(peer_id);
  Peer& peer = found->second;
  if (is_new) network_.announce(peer_id, proxy_id_, own_);
  if (peer.paths.empty()) peer.paths.resize(network_.count_data_workers(peer_id, proxy_id_));
  if (peer.paths.empty()) return nullptr;
  PeerPath& path = peer.paths[channel % peer.paths.size()];
  if (path.out != nullptr) return &path;
  path.peer = peer_id;
  path.index = channel % peer.paths.size();
  return choose_workers(path, peer) ? &path : nullptr;
}

bool Port::choose_workers(PeerPath& path, Peer& peer) {
  std::optional other = network_.announcement(path.peer, proxy_id_, path.index, false);
  if (!other) return false;
  Worker* in = &data_worker.home();
  Worker* out = in;
  if (other->abilities.medium != own_.abilities.medium) {
    // The two ends have only TCP in common. Each that does not use it yet announces a fallback.
    if (own_.abilities.medium != Worker::Medium::tcp) {
      in = out = &data_worker.fallback();
      if (!std::exchange(peer.knows_fallback, true)) {
        network_.announce(path.peer, proxy_id_,
                          {.index = own_.index,
                           .count = own_.count,
                           .is_fallback = true,
                           .address = in->address()});
      }
    }
    path.to_fallback = other->abilities.medium != Worker::Medium::tcp;
    other = network_.announcement(path.peer, proxy_id_, path.index, path.to_fallback);
    if (!other) return false;
  } else {
    out = &data_worker.towards(other->subnet);
  }
  path.puts = own_.abilities.puts && other->abilities.puts;
  path.most_ungranted_bytes = count_ungranted_bytes(own_, *other, path.puts, network_.job_size());
  // A worker that can put may serve stream calls, so UCX must never copy device memory for it.
  path.copies = own_.abilities.puts && !path.puts;
  path.in = &side_of(*in);
  path.out = &side_of(*out);
  return true;
}

void Port::connect(PeerPath& path) {
  const Announcement other =
      network_.announcement(path.peer, proxy_id_, path.index, path.to_fallback).value();
  Worker& worker = *path.out->worker;
  path.connection = mix(path.peer, other.address);
  if (!worker.knows(path.connection))
    worker.connect(path.connection, other.address, other.abilities.reports_failures);
}

bool Port::find_key(PeerPath& path, uint64_t arena_id) {
  if (path.arena_id == arena_id) return true;
  const std::optional other = network_.announcement(path.peer, proxy_id_, path.index, false);
  if (!other || !other->keys.contains(arena_id)) return false;
  path.key = path.out->worker->import_key(path.connection, arena_id, other->keys.at(arena_id));
  path.arena_id = arena_id;
  return true;
}

}  // namespace gpucoll
