// The links, memory and proxy thread that stream calls run on. Their kernels run one at a time.
//
// Nothing orders stream calls with MPI calls, or with the stream calls of other communicators. So
// each team has resources of its own, unless its info asks to share them.
#pragma once

#include "core/context/process.hpp"
#include "transports/ucx/proxy_thread.hpp"

namespace gpucoll {

class StreamResources {
 public:
  /// A collective may come between a send and its receive, so the two have separate links.
  enum Purpose { kCollectives, kMessages, kPurposes };
  using PeerInfos = std::array<PeerInfo, kPurposes>;

  /// The constructor and the next three methods need the process's mutex.
  StreamResources(Process& process, std::shared_ptr<DeviceContext> device_context);
  /// Returns the peer infos of the rank whose resources have that segment.
  const PeerInfos& attach(int segment);
  LinkCache& link_cache(Purpose purpose) { return link_caches_[purpose]; }
  /// On first use, this starts the thread, and allocates the scratch memory of plans across nodes.
  ProxyThread& proxy_thread(const NicConfig& nic_config, uint64_t proxy_id);

  /// Waits for the work that is on the streams.
  ~StreamResources();

  [[nodiscard]] DeviceContext& device_context() const { return *device_context_; }
  [[nodiscard]] int segment() const { return segment_.id; }
  [[nodiscard]] uintptr_t scratch() const { return reinterpret_cast<uintptr_t>(scratch_.get()); }
  [[nodiscard]] StreamLauncher& stream_launcher() const { return *stream_launcher_; }
  /// Returns the number of ranks that a link cache has room for. See `NodeLinks::ll_channels`.
  [[nodiscard]] int sized_for(Purpose purpose) const;
  void wait_until_drained() const;

  /// Aborts present and future kernels, and tells the peers. Any thread may call these three.
  void abort();
  /// Aborts present and future kernels because of an error.
  void fail(const Error& error);
  /// Throws the first error, if the kernels have been aborted.
  void check() const;

  /// This guards the stream launcher, and the windows and route choices of the teams.
  std::mutex mutex;

 private:
  [[nodiscard]] PeerInfos& peer_infos() const {
    return *reinterpret_cast<PeerInfos*>(segment_.memory.get());
  }
  LinkCache make_link_cache(Purpose purpose);

  Process& process_;
  const std::shared_ptr<DeviceContext> device_context_;
  const Segment segment_;
  std::unordered_map<int, Segment> peers_;
  std::array<LinkCache, kPurposes> link_caches_;
  Storage scratch_;
  const std::shared_ptr<StreamLauncher> stream_launcher_;
  mutable std::mutex failure_mutex_;
  std::optional<Error> failure_;
  std::optional<ProxyThread> proxy_thread_;
};

}  // namespace gpucoll
