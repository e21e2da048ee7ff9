// Adds NVLS operands to the step that the caller has begun. Each part of the data has an owner, the
// rank that does its multicast reads and writes, and areas of its own in the NVLS buffer. So the
// credits of the signals to and from the owner say when a slot is free.
#pragma once

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {

class NvlsSteps {
 public:
  /// All local ranks are partners in the entry barrier, since each call divides the buffer anew.
  NvlsSteps(const Task& task, Plan& plan)
      : task_(task), plan_(plan), areas_(count_nvls_areas(task.pattern, *task.cluster)) {
    std::ranges::remove_copy(task.locals(), std::back_inserter(plan.partners), task.rank);
  }

  /// The owner signals itself too. The switch reads the owner's share from outside its GPU, so that
  /// share needs the same fence as the others.
  void stage_for(int owner) const {
    plan_.to(Operand::nvls_buffer(task_.rank, reduce_area(owner))).to(Operand::signal(owner));
  }

  /// Reads the reduction of what all local ranks have staged.
  void reduce() const {
    for (const int member : task_.locals()) plan_.from(Operand::signal(member));
    plan_.from(Operand::multicast(task_.rank, reduce_area(task_.rank))
                   .holding(static_cast<int>(task_.locals().size())));
  }

  template <class Receives>
  void multicast(Receives receives) const {
    plan_.to(Operand::multicast(task_.rank, broadcast_area(task_.rank)));
    for (const int peer : plan_.partners) {
      if (receives(peer)) plan_.to(Operand::signal(peer));
    }
  }

  void receive_from(int owner) const {
    plan_.from(Operand::signal(owner))
        .from(Operand::nvls_buffer(task_.rank, broadcast_area(owner)));
  }

 private:
  /// The owners' areas for reducing come first, and those for broadcasting last. The two are the
  /// same areas unless a collective does both.
  [[nodiscard]] int reduce_area(int owner) const { return task_.cluster->index_of(owner) % areas_; }
  [[nodiscard]] int broadcast_area(int owner) const { return areas_ - 1 - reduce_area(owner); }

  const Task& task_;
  Plan& plan_;
  int areas_;
};

}  // namespace gpucoll
