// A node map records which GPU each of a team's ranks on this node uses in a call, and derives the
// link rates and limits that route selection needs. Here a rank is an index within the node.
#pragma once

#include <set>

#include "core/control/shm_segment.hpp"
#include "core/tuning/selection_key.hpp"

namespace gpucoll {

class NodeMap {
 public:
  /// A rank whose peer info is null has no buffer in the call. `sharers` is the most processes that
  /// any rank knows to use its GPU, including processes outside the team.
  NodeMap(std::vector<const PeerInfo*> peer_infos, std::span<const int> locals, int sharers,
          int ranks_on_node, const gpucoll_settings& settings);

  [[nodiscard]] const PeerInfo* peer_info(int rank) const { return peer_infos_[rank]; }
  [[nodiscard]] std::span<const PeerInfo* const> peer_infos() const { return peer_infos_; }
  /// A hash of the set of peer infos, which does not depend on their order.
  [[nodiscard]] uint64_t key() const { return key_; }
  [[nodiscard]] int sharers() const { return sharers_; }
  [[nodiscard]] Hardware hardware(TransportKind kind) const;
  /// The hardware of a team on several nodes. `links` is the minimum over those nodes.
  [[nodiscard]] static Hardware across_nodes(const Links& links, TransportKind transport);
  /// Why these GPUs cannot form a multicast group, for a message. Null if they may.
  [[nodiscard]] const char* multicast_obstacle() const { return multicast_obstacle_; }
  [[nodiscard]] const GpuSharing& sharing() const { return hardware_.sharing; }
  [[nodiscard]] bool on_one_gpu() const { return leaders_.size() == 1; }

  /// The lowest rank on each GPU.
  [[nodiscard]] std::span<const int> leaders() const { return leaders_; }
  [[nodiscard]] bool share_gpu(int rank, int other) const;

  /// False if some test of peer access was still to come when the map was made. Such a map counts
  /// the untested pairs as reachable, so no call may use it. See `finish_node_map`.
  [[nodiscard]] bool is_final() const { return is_final_; }
  /// The peers that a rank has yet to test. The nearest come first, because over PCIe a GPU can map
  /// only eight others.
  [[nodiscard]] std::vector<int> untested_peers(int rank) const;
  /// Whether some GPUs count as joined by PCIe only because discovery has failed.
  [[nodiscard]] bool may_have_unseen_nvlinks() const;

  /// Whether two ranks, or all, use each other's device memory. coll_gpucoll_p2p_level must allow
  /// that, and the tests in both directions must have passed.
  [[nodiscard]] bool near(int rank, int other) const;
  [[nodiscard]] bool all_near() const { return farthest_ <= p2p_level_ && unreachable_.empty(); }
  /// Ranks that are not near each other communicate through pinned host memory.
  [[nodiscard]] TransportKind transport_to(int rank, int other, TransportKind best) const {
    return near(rank, other) ? best : TransportKind::shm;
  }
  /// See `Task::ring`.
  [[nodiscard]] std::span<const int> ring() const { return ring_; }
  /// Lists the ranks on each GPU, followed by the next two descriptions.
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] std::string describe_links() const;
  /// Says what discovery has found, and what it has assumed.
  [[nodiscard]] std::string describe_discovery() const;

 private:
  /// Unlike `share_gpu`, this also holds for ranks that only pretend to have separate GPUs.
  [[nodiscard]] bool share_device(int rank, int other) const;
  [[nodiscard]] Distance distance(int rank, int other) const;
  [[nodiscard]] bool needs_test(int rank, int other) const;
  void read_access_results();
  void find_ring();
  void find_rates();
  [[nodiscard]] int rate(int rank, int other) const;
  [[nodiscard]] const char* find_multicast_obstacle(int setting) const;

  std::vector<const PeerInfo*> peer_infos_;
  std::span<const int> locals_;
  int sharers_;
  int ranks_per_device_ = 1;
  bool separate_;  ///< coll_gpucoll_gpu_sharing is `separate`
  Distance p2p_level_;
  Distance farthest_ = Distance::none;
  std::set<std::pair<int, int>> unreachable_;  ///< the lower rank comes first
  bool is_final_ = true;
  std::vector<int> ring_;
  std::vector<int> leaders_;
  Hardware hardware_{};
  uint64_t key_ = 0;
  const char* multicast_obstacle_;
};

}  // namespace gpucoll
