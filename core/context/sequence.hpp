// A sequence of calls that all ranks of a team make in the same order. The ranks agree on them one
// at a time. The process's mutex guards a sequence, except where a member says otherwise.
#pragma once

#include <map>
#include <set>

#include "core/control/shm_segment.hpp"

namespace gpucoll {

class Operation;

struct Sequence {
  SequenceIndex index = kBlockingSequence;
  std::atomic<uint64_t>* announced = nullptr;  ///< This lies in the control segment.
  uint64_t issued = 0;                         ///< The number that the next call will get.
  uint64_t decided = 0;  ///< The first call that may still go to kernels or to a stock component.
  std::set<uint64_t> failed_early{};         ///< Later calls that have failed already.
  std::map<uint64_t, Operation*> waiting{};  ///< Later calls, which nobody polls yet.
  int in_flight = 0;                         ///< Calls that are agreed on, and have not finished.
  /// This many calls will propose no time until all nodes have begun them. See
  /// `Operation::propose`.
  int cautious_calls = 0;

  // Stock components need their calls in order too. The atomics need no mutex.
  uint64_t stock_issued = 0;
  std::atomic<uint64_t> stock_started = 0;
  std::atomic<int> backlog = 0;  ///< Requests that may yet have to start on a stock component.

  /// Tells the peers that this rank has reached a call. If they find no descriptor for that call,
  /// they know that it goes to the stock component.
  void announce(uint64_t number) const { announced->store(number + 1, std::memory_order_release); }

  void decide() {
    for (++decided; failed_early.erase(decided) > 0; ++decided) announce(decided);
  }

  /// Passes over a call that has failed before it was decided. Publish its error first.
  void abandon(uint64_t number) {
    if (number != decided) return void(failed_early.insert(number));
    announce(number);
    decide();
  }

  /// Counts a call on host memory that has no call ahead of it. A blocking call needs no mutex for
  /// this, because MPI lets only one thread at a time make one on a communicator.
  void skip() {
    announce(issued++);
    ++decided;
  }
};

}  // namespace gpucoll
