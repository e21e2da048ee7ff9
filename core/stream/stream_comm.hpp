// A track: a team that has been set up for stream calls. It has links to all ranks of its node from
// the start, so a call needs no word with them, nor the process's mutex.
#pragma once

#include "core/stream/collective_setup.hpp"
#include "core/stream/stream_resources.hpp"
#include "util/hash.hpp"

namespace gpucoll {

class Window;

class StreamComm final : public CollectiveSetup {
 public:
  /// How messages to one kind of peer are cut.
  struct FifoShape {
    uint16_t channels;
    uint32_t slot_bytes;
  };

  /// `shares` its rig with all other teams of the context that do.
  StreamComm(Process& process, Team& team, uintptr_t context, bool shares);
  ~StreamComm() override;

  /// Throws if its kernels have been ended, here or on another rank.
  void check_running() const;
  void abort() const;

  [[nodiscard]] uintptr_t context() const { return context_; }

  // All that follows needs the set-up to have passed.
  [[nodiscard]] Team& team() const { return team_; }
  [[nodiscard]] StreamResources& resources() const { return *resources_; }
  [[nodiscard]] ProxyThread& proxy_thread() const { return *proxy_thread_; }
  [[nodiscard]] const NodeMap& node_map() const { return *node_map_; }
  [[nodiscard]] const Hardware& hardware() const { return hardware_; }
  [[nodiscard]] TransportKind transport() const { return transport_; }
  /// For NVLS's slots.
  [[nodiscard]] NvlsHandle nvls_buffer() const { return nvls_buffer_; }
  /// To a rank of this node, by its index there.
  [[nodiscard]] const Link& link(int index, Protocol protocol) const {
    return peers_[index].links[static_cast<int>(protocol)];
  }
  [[nodiscard]] const Link& message_link(int index) const { return peers_[index].messages; }
  [[nodiscard]] FifoShape fifo_shape(bool remote) const {
    return remote ? remote_fifo_shape_ : local_fifo_shape_;
  }
  /// Names the chunks that cross the network.
  [[nodiscard]] uint64_t tag(StreamResources::Purpose purpose) const {
    return mix(occasion_, purpose);
  }

  // With the rig's mutex.
  Choices choices;
  Plan plan;
  std::vector<std::shared_ptr<Window>> windows;

 private:
  struct Peer {
    const StreamResources::PeerInfos* peer_infos;
    std::array<Link, kProtocols> links;
    Link messages;
  };

  void describe(CallDescriptor& descriptor) override;
  std::optional<Status> attempt(std::span<CallDescriptor* const> descriptors,
                                Capabilities& capabilities) override;
  void conclude(const Capabilities& capabilities) override;
  void read_descriptors(std::span<CallDescriptor* const> descriptors);
  bool set_up_nvls_buffer(Capabilities& capabilities);
  Status connect();
  /// No host waits for a stream call, so the helper thread ends the kernels that wait in vain.
  void keep_watch();

  const uintptr_t context_;
  const bool shares_;
  const uint64_t occasion_;
  std::shared_ptr<StreamResources> resources_;
  ProxyThread* proxy_thread_ = nullptr;
  std::vector<Peer> peers_;
  std::unique_ptr<const NodeMap> node_map_;
  Hardware hardware_{};
  TransportKind transport_ = TransportKind::p2p;
  NvlsHandle nvls_buffer_{};
  FifoShape local_fifo_shape_{};
  FifoShape remote_fifo_shape_{};
  std::shared_ptr<void> periodic_check_;
};

}  // namespace gpucoll
