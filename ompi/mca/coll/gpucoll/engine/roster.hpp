// A roster: which GPU each of a team's ranks on this node brings to a call, and what follows from
// that. Here a rank is an index among those.
#pragma once

#include "engine/page.hpp"
#include "tuning/route.hpp"

namespace gpucoll {

class Roster {
 public:
  /// A rank with no card is idle. `sharers` is the most endpoints that any rank knows on its GPU.
  Roster(std::vector<const Card*> cards, std::span<const int> locals, int sharers,
         int ranks_on_node, const gpucoll_settings& settings);

  [[nodiscard]] const Card* card(int rank) const { return cards_[rank]; }
  [[nodiscard]] int sharers() const { return sharers_; }
  [[nodiscard]] Hardware hardware(TransportKind transport) const;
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
  [[nodiscard]] std::string describe() const;

 private:
  [[nodiscard]] Distance distance(int rank, int other) const;
  void find_ring();

  std::vector<const Card*> cards_;
  std::span<const int> locals_;
  int sharers_;
  Distance p2p_level_;
  Distance farthest_ = Distance::none;
  std::vector<int> ring_;
  std::vector<int> leaders_;
  Hardware hardware_{};
};

}  // namespace gpucoll
