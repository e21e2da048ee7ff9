// A rig: the links, memory and thread that stream calls run on. Its kernels run one after another.
//
// Nothing orders stream calls with MPI calls, or with those of other communicators, so each team
// has a rig of its own unless it asks to share.
#pragma once

#include "core/context/process.hpp"
#include "transports/ucx/proxy_thread.hpp"

namespace gpucoll {

class StreamResources {
 public:
  /// A collective may come between a send and its receive, so they have separate links.
  enum Purpose { kCollectives, kMessages, kPurposes };
  using PeerInfos = std::array<PeerInfo, kPurposes>;

  /// For the plans that put a chunk together.
  static constexpr uint64_t kScratchBytes = 256 * kKiB;

  /// With the process's mutex, as for the next three.
  StreamResources(Process& process, std::shared_ptr<DeviceContext> device_context);
  /// The cards of the rig with that segment.
  const PeerInfos& meet(int segment);
  LinkCache& link_cache(Purpose purpose) { return link_caches_[purpose]; }
  /// Made on first use.
  ProxyThread& proxy_thread(const NicConfig& nic_config, uint64_t occasion);

  /// Waits for its work.
  ~StreamResources();
  StreamResources(const StreamResources&) = delete;
  StreamResources& operator=(const StreamResources&) = delete;

  [[nodiscard]] DeviceContext& device_context() const { return *device_context_; }
  [[nodiscard]] int segment() const { return segment_.id; }
  [[nodiscard]] uintptr_t scratch() const { return reinterpret_cast<uintptr_t>(scratch_.get()); }
  [[nodiscard]] StreamLauncher& stream_launcher() const { return *stream_launcher_; }
  /// The ranks on a node that a link cache has room for. See `NodeLinks::flagged_channels`.
  [[nodiscard]] int sized_for(Purpose purpose) const;
  void wait_until_drained() const;

  /// Ends its kernels, now and in future, and shows that to its peers.
  void abort();
  /// Ends them likewise, for a cause. Any thread may call these three.
  void fail(const Error& error);
  /// Throws the first cause, if they have been ended.
  void check() const;

  /// Guards the stream launcher, and whatever a team plans its stream calls with.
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
  const Storage scratch_;
  const std::shared_ptr<StreamLauncher> stream_launcher_;
  mutable std::mutex failure_mutex_;
  std::optional<Error> failure_;
  std::optional<ProxyThread> proxy_thread_;
};

}  // namespace gpucoll
