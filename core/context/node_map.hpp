// A node map: which GPU each of a team's ranks on this node brings to a call, and what follows from
// that. Here a rank is an index among those.
#pragma once

#include "core/control/shm_segment.hpp"
#include "core/tuning/selection_key.hpp"

namespace gpucoll {

class NodeMap {
 public:
  /// A rank with no card is idle. `sharers` is the most endpoints that any rank knows on its GPU.
  NodeMap(std::vector<const PeerInfo*> peer_infos, std::span<const int> locals, int sharers,
          int ranks_on_node, const gpucoll_settings& settings);

  [[nodiscard]] const PeerInfo* peer_info(int rank) const { return peer_infos_[rank]; }
  [[nodiscard]] std::span<const PeerInfo* const> peer_infos() const { return peer_infos_; }
  /// The same for node maps with the same cards, in any order.
  [[nodiscard]] uint64_t key() const { return key_; }
  [[nodiscard]] int sharers() const { return sharers_; }
  [[nodiscard]] Hardware hardware(TransportKind transport) const;
  /// The same for a team on several nodes, whose links together allow `links`.
  [[nodiscard]] static Hardware across_nodes(const Links& links, TransportKind transport);
  /// Why these GPUs cannot form a multicast group, in words. Null if they may.
  [[nodiscard]] const char* multicast_obstacle() const { return multicast_obstacle_; }
  [[nodiscard]] bool time_sliced() const { return hardware_.time_sliced; }
  [[nodiscard]] bool on_one_gpu() const { return leaders_.size() == 1; }

  /// The lowest rank on each GPU.
  [[nodiscard]] std::span<const int> leaders() const { return leaders_; }
  [[nodiscard]] bool share_gpu(int rank, int other) const;

  /// Whether two ranks are near enough to use each other's device memory, and whether all are.
  [[nodiscard]] bool near(int rank, int other) const;
  [[nodiscard]] bool all_near() const { return farthest_ <= p2p_level_; }
  /// See `Task::ring`.
  [[nodiscard]] std::span<const int> ring() const { return ring_; }
  /// Which ranks each GPU has, and then the next.
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] std::string describe_links() const;

 private:
  [[nodiscard]] Distance distance(int rank, int other) const;
  void find_ring();
  void find_rates();
  [[nodiscard]] int rate(int rank, int other) const;
  [[nodiscard]] const char* find_multicast_obstacle(int setting) const;

  std::vector<const PeerInfo*> peer_infos_;
  std::span<const int> locals_;
  int sharers_;
  Distance p2p_level_;
  Distance farthest_ = Distance::none;
  std::vector<int> ring_;
  std::vector<int> leaders_;
  Hardware hardware_{};
  uint64_t key_ = 0;
  const char* multicast_obstacle_;
};

}  // namespace gpucoll
