// The steps by which a node's ranks reach each other through a multicast window. On any channel one
// rank, the owner, reads the reductions and writes the multicasts, so the credits of its signals
// say when a slot is free.
#pragma once

#include "core/algorithms/task.hpp"

namespace gpucoll {

class Switch {
 public:
  /// What the owner spreads is taken this many chunks later, so that the trip there and back is
  /// hidden.
  static constexpr int kLag = 2;

  /// All greet each other, since each call divides the window anew.
  Switch(const Task& task, Plan& plan) : plan_(plan), rank_(task.rank) {
    std::ranges::remove_copy(task.locals(), std::back_inserter(plan.partners), rank_);
  }

  // Each of these adds operands to the step that the caller has begun.

  void stage_for(int owner) const {
    plan_.to(Operand::nvls_buffer(rank_, gathering));
    if (owner != rank_) plan_.to(Operand::signal(owner));
  }

  /// The owner's own share must be staged too.
  void gather() const {
    for (const int peer : plan_.partners) plan_.from(Operand::signal(peer));
    plan_.from(
        Operand::multicast(rank_, gathering).holding(static_cast<int>(plan_.partners.size()) + 1));
  }

  template <class Takes>
  void spread(Takes takes) const {
    plan_.to(Operand::multicast(rank_, spreading));
    for (const int peer : plan_.partners) {
      if (takes(peer)) plan_.to(Operand::signal(peer));
    }
  }

  void take_from(int owner) const {
    plan_.from(Operand::signal(owner)).from(Operand::nvls_buffer(rank_, spreading));
  }

 private:
  Plan& plan_;
  int rank_;
};

}  // namespace gpucoll
