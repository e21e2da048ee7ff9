// Adds NVLS operands to the step that the caller has begun. On each channel one rank, the owner,
// does all multicast reads and writes, so the credits of its signals say when a slot is free.
#pragma once

#include "core/algorithms/task.hpp"

namespace gpucoll {

class NvlsSteps {
 public:
  /// The other ranks read a result this many chunks late, which hides the round trip.
  static constexpr int kLag = 2;

  /// All local ranks are partners in the entry barrier, since each call divides the buffer anew.
  NvlsSteps(const Task& task, Plan& plan) : plan_(plan), rank_(task.rank) {
    std::ranges::remove_copy(task.locals(), std::back_inserter(plan.partners), rank_);
  }

  void stage_for(int owner) const {
    plan_.to(Operand::nvls_buffer(rank_, reduce_area));
    if (owner != rank_) plan_.to(Operand::signal(owner));
  }

  /// Reads the reduction of what all local ranks, including the owner, have staged.
  void reduce() const {
    for (const int peer : plan_.partners) plan_.from(Operand::signal(peer));
    plan_.from(Operand::multicast(rank_, reduce_area)
                   .holding(static_cast<int>(plan_.partners.size()) + 1));
  }

  template <class Receives>
  void multicast(Receives receives) const {
    plan_.to(Operand::multicast(rank_, broadcast_area));
    for (const int peer : plan_.partners) {
      if (receives(peer)) plan_.to(Operand::signal(peer));
    }
  }

  void receive_from(int owner) const {
    plan_.from(Operand::signal(owner)).from(Operand::nvls_buffer(rank_, broadcast_area));
  }

 private:
  Plan& plan_;
  int rank_;
};

}  // namespace gpucoll
