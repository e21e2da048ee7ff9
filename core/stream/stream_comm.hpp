// A team that has been set up for stream calls. It has links to all ranks of its node from the
// start, so a stream call needs neither a vote nor the process's mutex.
#pragma once

#include "core/stream/collective_setup.hpp"
#include "core/stream/stream_resources.hpp"
#include "core/stream/stream_watchdog.hpp"
#include "core/tuning/choice.hpp"

namespace gpucoll {

class Window;

class StreamComm final : public CollectiveSetup {
 public:
  /// The FIFOs that carry sends and receives, either within the node or to other nodes.
  struct FifoShape {
    uint16_t channels;
    uint32_t slot_bytes;
  };

  /// All teams of a context for which `shares` is set use the same `StreamResources`.
  StreamComm(Team& team, uintptr_t context, bool shares);
  ~StreamComm() override;

  /// Throws if the kernels have been aborted, on this rank or on another.
  void check_running() const;
  /// Throws the asynchronous error of a communicator whose set-up is over, if there is one.
  void check_health() const;
  void abort() const;

  [[nodiscard]] uintptr_t context() const { return context_; }

  // The rest may be used only once the set-up has succeeded.
  [[nodiscard]] Team& team() const { return team_; }
  [[nodiscard]] StreamResources& resources() const { return *resources_; }
  [[nodiscard]] StreamWatchdog& watchdog() const { return *stream_watchdog_; }
  [[nodiscard]] ProxyThread& proxy_thread() const { return *proxy_thread_; }
  [[nodiscard]] Proxy& proxy() const { return *proxy_; }
  [[nodiscard]] const NodeMap& node_map() const { return *node_map_; }
  [[nodiscard]] const Hardware& hardware() const { return hardware_; }
  [[nodiscard]] TransportKind transport() const { return transport_; }
  [[nodiscard]] NvlsHandle nvls_buffer() const { return nvls_buffer_; }
  /// Returns the link to a rank of this node.
  [[nodiscard]] const Link& link(int index, Protocol protocol) const {
    return peers_[index].links[static_cast<int>(protocol)];
  }
  [[nodiscard]] const Link& message_link(int index) const { return peers_[index].messages; }
  [[nodiscard]] FifoShape fifo_shape(bool remote) const {
    return remote ? remote_fifo_shape_ : local_fifo_shape_;
  }
  /// Returns the tag of the chunks that cross the network. What a failed communicator has left
  /// on its way must match nothing of a later one.
  [[nodiscard]] uint64_t tag(StreamResources::Purpose purpose) const { return mix(tag_, purpose); }

  // The mutex of the stream resources guards these two.
  RouteCache route_cache;
  std::vector<std::shared_ptr<Window>> windows;

 private:
  [[nodiscard]] NicConfig nic_config() const;
  void choose_proxy();
  struct Peer {
    const StreamResources::PeerInfos* peer_infos;
    std::array<Link, kProtocols> links;
    Link messages;
  };

  void describe(CallDescriptor& descriptor) override;
  std::optional<Status> try_set_up(std::span<CallDescriptor* const> descriptors,
                                   Capabilities& capabilities) override;
  void conclude(const Capabilities& capabilities) override;
  void read_descriptors(std::span<CallDescriptor* const> descriptors);
  bool set_up_nvls_buffer(Capabilities& capabilities);
  Status connect();
  /// No host thread waits for a stream call, so the progress thread aborts the kernels if a peer
  /// has failed, or if the watchdog says so.
  void watch_peers();

  const uintptr_t context_;
  const bool shares_;
  const uint64_t proxy_id_;
  std::shared_ptr<StreamResources> resources_;
  ProxyThread* proxy_thread_ = nullptr;
  Proxy* proxy_ = nullptr;
  std::vector<Peer> peers_;
  std::shared_ptr<const NodeMap> node_map_;
  Hardware hardware_{};
  TransportKind transport_ = TransportKind::p2p;
  NvlsHandle nvls_buffer_{};
  FifoShape local_fifo_shape_{};
  FifoShape remote_fifo_shape_{};
  std::unique_ptr<StreamWatchdog> stream_watchdog_;
  std::shared_ptr<void> periodic_check_;
};

}  // namespace gpucoll
