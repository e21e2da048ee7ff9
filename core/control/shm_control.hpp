// Manages this process's control segment, and reads those of the peers on its node.
#pragma once

#include "backends/cpu/segment.hpp"
#include "core/control/shm_segment.hpp"

namespace gpucoll {

struct ShmAddress {
  uint64_t host;  ///< Processes have the same value if they can attach each other's segments.
  uint64_t nonce;
  int segment;
};

class ShmControl {
 public:
  /// Without shared memory, the process becomes a node of its own, and `failure` says why.
  explicit ShmControl(const std::string& node);
  /// A process that cannot have device buffers needs no segment.
  ShmControl() = default;

  [[nodiscard]] bool has_segment() const { return segment_.memory != nullptr; }
  [[nodiscard]] const std::string& failure() const { return failure_; }
  [[nodiscard]] const ShmAddress& address() const { return address_; }
  [[nodiscard]] ShmSegment& own() const {
    return *reinterpret_cast<ShmSegment*>(segment_.memory.get());
  }
  ShmSegment& attach(const ShmAddress& address);
  /// Returns false for a process in another PID namespace, whose death cannot be seen.
  [[nodiscard]] bool has_died(const ShmSegment& shm) const;

  /// Begins the next generation of a group. Returns null if the segment is full, and all calls of
  /// that communicator then go to the stock component. Groups are never removed, because a rank
  /// with host buffers may finish its last call and free the communicator before a peer looks.
  Group* renew_group(uint64_t key);
  /// Returns null until the segment's owner has made the group.
  static const Group* find_group(const ShmSegment& shm, uint64_t key);
  /// Returns whether a segment's owner has reached a call. `group` comes from `find_group`.
  static bool has_announced(const ShmSegment& shm, const Group* group, const CallId& call_id);
  [[nodiscard]] bool has_announced(const CallId& call_id) const;

  /// Returns a descriptor without votes. Peers cannot find it until it is published.
  CallDescriptor& allocate_descriptor();
  void publish(const CallDescriptor& descriptor, uint64_t tag) const;
  /// Lets a descriptor be reused once it has this many receipts.
  void retire(const CallDescriptor& descriptor, uint32_t receipts);
  static CallDescriptor* find_descriptor(ShmSegment& shm, uint64_t tag);

  void publish(const ErrorRecord& record) const;
  static const ErrorRecord* find_error_record(const ShmSegment& shm, uint64_t call);

  /// Publishes a new device context, and returns the index of its `PeerInfo`.
  int add_peer_info(const DeviceInfo& device, const Site& site, const Uplink& uplink) const;
  /// Calls `visit(peer_info)` for each device context of the other processes.
  template <class Visit>
  void for_each_peer(Visit visit) const {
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

  std::string failure_;
  Segment segment_;
  ShmAddress address_{};
  std::unordered_map<uint64_t, Segment> peers_;
  std::unordered_map<uint64_t, Group*> groups_;
  std::vector<uint32_t> free_descriptors_;
  std::vector<Retired> retired_descriptors_;
};

}  // namespace gpucoll
