// The board: this process's page, and those of the peers that it has met.
#pragma once

#include "backends/cpu/segment.hpp"
#include "core/control/shm_segment.hpp"

namespace gpucoll {

struct ShmAddress {
  uint64_t host;  ///< equal where processes are of one node, and can attach each other's segments
  uint64_t nonce;
  int segment;
};

class ShmControl {
 public:
  explicit ShmControl(const std::string& node);
  /// For a process that can have no device buffer. It has no page, and lists no group.
  ShmControl() = default;

  [[nodiscard]] bool has_shm() const { return segment_.memory != nullptr; }

  [[nodiscard]] const ShmAddress& address() const { return address_; }
  [[nodiscard]] ShmSegment& own() const {
    return *reinterpret_cast<ShmSegment*>(segment_.memory.get());
  }
  ShmSegment& attach(const ShmAddress& address);
  /// It cannot tell for a process in another PID namespace.
  [[nodiscard]] bool has_died(const ShmSegment& shm) const;

  /// Begins the next generation of a group. Null if there is no room for it, and all calls of its
  /// communicator then go to the stock component. Groups are never removed, since a rank on host
  /// buffers may have finished its last call and freed the communicator before a peer looks.
  Group* renew_group(uint64_t key);
  /// Null until the peer has made it.
  static const Group* find_group(const ShmSegment& shm, uint64_t key);
  /// Whether the owner of a page has come to a call. `group` is what `find_group` has found there.
  static bool has_announced(const ShmSegment& shm, const Group* group, const CallId& call_id);
  /// The same for this process.
  [[nodiscard]] bool has_announced(const CallId& call_id) const;

  /// A blank post, which peers cannot find until it is published.
  CallDescriptor& draft();
  void publish(const CallDescriptor& descriptor, uint64_t tag) const;
  /// Frees a post once it has this many receipts.
  void retire(const CallDescriptor& descriptor, uint32_t receipts);
  static CallDescriptor* find_descriptor(ShmSegment& shm, uint64_t tag);

  void pin(const ErrorRecord& error_record) const;
  static const ErrorRecord* find_error_record(const ShmSegment& shm, uint64_t call);

  /// Lists a new endpoint, and returns the index of its card.
  int add_peer_info(const DeviceInfo& device, const Site& site, int nic_rate) const;

  /// Calls `visit(peer_info)` for each endpoint of the other processes.
  template <class Visit>
  void for_each_peer_peer_info(Visit visit) const {
    for (const auto& [nonce, segment] : peers_) {
      const ShmSegment& shm = *reinterpret_cast<const ShmSegment*>(segment.memory.get());
      const uint32_t count = published(shm.peer_info_count, ShmSegment::kPeerInfos);
      for (const PeerInfo& peer_info : std::span(shm.peer_infos, count)) visit(peer_info);
    }
  }

 private:
  struct Retired {
    uint32_t index;
    uint32_t receipts;
  };

  [[nodiscard]] uint32_t index_of(const CallDescriptor& descriptor) const {
    return &descriptor - own().descriptors;
  }
  void reclaim_descriptors();

  Segment segment_;
  ShmAddress address_{};
  std::unordered_map<uint64_t, Segment> peers_;
  std::unordered_map<uint64_t, Group*> groups_;
  std::vector<uint32_t> free_descriptors_;
  std::vector<Retired> retired_descriptors_;
};

}  // namespace gpucoll
