// A roster: which GPU each rank of a team brings to a call, and what follows from that.
#pragma once

#include "engine/page.hpp"
#include "tuning/route.hpp"

namespace gpucoll {

class Roster {
 public:
  /// A rank with no card is idle. `sharers` is the most endpoints that any rank knows on its GPU.
  Roster(std::vector<const Card*> cards, int sharers, int ranks_on_node, gpucoll_sharing sharing);

  [[nodiscard]] const Card* card(int rank) const { return cards_[rank]; }
  [[nodiscard]] int sharers() const { return sharers_; }
  [[nodiscard]] Hardware hardware(TransportKind transport) const;
  [[nodiscard]] bool time_sliced() const { return hardware_.time_sliced; }
  [[nodiscard]] bool on_one_gpu() const { return leaders_.size() == 1; }

  /// The lowest rank on each GPU.
  [[nodiscard]] std::span<const int> leaders() const { return leaders_; }
  [[nodiscard]] bool share_gpu(int rank, int other) const;

  [[nodiscard]] std::string describe() const;

 private:
  std::vector<const Card*> cards_;
  int sharers_;
  std::vector<int> leaders_;
  Hardware hardware_{};
};

}  // namespace gpucoll
