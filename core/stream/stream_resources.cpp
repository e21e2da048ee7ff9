#include "core/stream/stream_resources.hpp"

#include "util/hash.hpp"

namespace gpucoll {

Rig::Rig(Process& process, std::shared_ptr<DeviceContext> device_context)
    : process_(process),
      device_context_(std::move(device_context)),
      segment_(Segment::create(sizeof(PeerInfos))),
      link_caches_{make_link_cache(kCollectives), make_link_cache(kMessages)},
      scratch_(device_context_->device().allocate(kScratchBytes)),
      sequencer_(device_context_->device().make_sequencer()) {}

Rig::~Rig() {
  try {
    wait_until_drained();
  } catch (const Error&) {
    abort();  // the context is broken, so no kernel will serve the ferry
  }
}

LinkCache Rig::make_link_cache(Purpose purpose) {
  const PeerInfo& model = device_context_->peer_info();
  PeerInfo& peer_info = peer_infos()[purpose];
  peer_info.key = mix(model.key + purpose, segment_.id);
  peer_info.device = model.device;
  peer_info.site = model.site;
  peer_info.nic_rate = model.nic_rate;
  peer_info.access = model.access;
  return device_context_->make_link_cache(peer_info, sized_for(purpose));
}

/// Sixteen channels are enough for messages.
int Rig::sized_for(Purpose purpose) const {
  return std::max(process_.job.ranks_on_node, purpose == kMessages ? 8 : 1);
}

const Rig::PeerInfos& Rig::meet(int segment) {
  if (segment == segment_.id) return peer_infos();
  if (!peers_.contains(segment))
    peers_.emplace(segment, Segment::attach(segment, sizeof(PeerInfos)));
  return *reinterpret_cast<const PeerInfos*>(peers_.at(segment).memory.get());
}

Ferry& Rig::ferry(const Outlet& outlet, uint64_t occasion) {
  if (ferry_) return *ferry_;
  return ferry_.emplace(
      *process_.network, device_context_->make_proxy(*process_.network, outlet, occasion),
      sequencer_->host_flags(),
      [this](const std::exception& error) { fail(Error(Error::Kind::remote, error.what())); });
}

void Rig::wait_until_drained() const {
  while (!sequencer_->drained()) std::this_thread::yield();
}

void Rig::abort() {
  fail(Error(Error::Kind::usage,
             "the communicator, or one that shares its links, has been aborted"));
  peer_infos()[kCollectives].gone = true;
}

void Rig::fail(const Error& error) {
  const std::lock_guard lock(failure_mutex_);
  if (!failure_) failure_ = error;
  std::atomic_ref(sequencer_->host_flags().abort) = 1;
}

void Rig::check() const {
  if (std::atomic_ref(sequencer_->host_flags().abort) == 0) return;
  const std::lock_guard lock(failure_mutex_);
  throw Error(failure_.value());
}

}  // namespace gpucoll
