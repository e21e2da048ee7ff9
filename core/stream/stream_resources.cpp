#include "core/stream/stream_resources.hpp"

#include "core/tuning/route.hpp"
#include "util/hash.hpp"

namespace gpucoll {

StreamResources::StreamResources(Process& process, std::shared_ptr<DeviceContext> device_context)
    : process_(process),
      device_context_(std::move(device_context)),
      segment_(Segment::create(sizeof(PeerInfos))),
      link_caches_{make_link_cache(kCollectives), make_link_cache(kMessages)},
      stream_launcher_(device_context_->device().make_stream_launcher()) {}

StreamResources::~StreamResources() {
  try {
    wait_until_drained();
  } catch (const Error&) {
    abort();  // The context is broken, so the proxy thread would wait for its kernels forever.
  }
}

LinkCache StreamResources::make_link_cache(Purpose purpose) {
  const PeerInfo& model = device_context_->peer_info();
  PeerInfo& peer_info = peer_infos()[purpose];
  peer_info.key = mix(model.key + purpose, segment_.id);
  peer_info.device = model.device;
  peer_info.site = model.site;
  peer_info.uplink = model.uplink;
  peer_info.access = model.access;
  return device_context_->make_link_cache(peer_info, sized_for(purpose));
}

/// Messages get twice as many channels as LL would, and at most the 32 of a cache for four ranks.
int StreamResources::sized_for(Purpose purpose) const {
  return purpose == kMessages ? std::max(4, process_.job.ranks_on_node / 2)
                              : process_.job.ranks_on_node;
}

const StreamResources::PeerInfos& StreamResources::attach(int segment) {
  if (segment == segment_.id) return peer_infos();
  if (!peers_.contains(segment))
    peers_.emplace(segment, Segment::attach(segment, sizeof(PeerInfos)));
  return *reinterpret_cast<const PeerInfos*>(peers_.at(segment).memory.get());
}

ProxyThread& StreamResources::proxy_thread(const NicConfig& nic_config, uint64_t proxy_id) {
  if (proxy_thread_) return *proxy_thread_;
  scratch_ = device_context_->device().allocate(kStreamScratchBytes);
  return proxy_thread_.emplace(
      *process_.network(), device_context_->make_proxy(*process_.network(), nic_config, proxy_id),
      stream_launcher_->host_flags(),
      [this](const std::exception& error) { fail(Error(Error::Kind::remote, error.what())); });
}

void StreamResources::wait_until_drained() const {
  while (!stream_launcher_->drained()) std::this_thread::yield();
}

void StreamResources::abort() {
  fail(Error(Error::Kind::usage,
             "the communicator, or one that shares its links, has been aborted"));
  peer_infos()[kCollectives].gone = true;
}

void StreamResources::fail(const Error& error) {
  const std::lock_guard lock(failure_mutex_);
  if (!failure_) failure_ = error;
  std::atomic_ref(stream_launcher_->host_flags().abort) = 1;
}

void StreamResources::check() const {
  if (std::atomic_ref(stream_launcher_->host_flags().abort) == 0) return;
  const std::lock_guard lock(failure_mutex_);
  throw Error(failure_.value());
}

}  // namespace gpucoll
