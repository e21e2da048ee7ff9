// A communicator's latest blocking calls on device buffers. A program that repeats one of them gets
// that call's operation back, with its bound program.
//
// MPI lets only one thread at a time make a blocking call on a communicator, so this needs no lock.
#pragma once

#include "core/mpi/operation.hpp"

namespace gpucoll {

class RecentCalls {
 public:
  struct Entry {
    std::unique_ptr<Operation> operation;  ///< Null unless the operation has been kept.
    gpucoll_args args;
    int send_counts;  ///< The lengths of the arguments' arrays.
    int recv_counts;
    std::vector<std::byte> arrays;  ///< Their contents.
    uint64_t bytes;
    std::array<uint64_t, 2> allocations;
    Precedent precedent;

    /// Returns what a call with these arguments repeats, if its buffers are still the same too.
    [[nodiscard]] Precedent precedent_of(const Call& call) const;
  };

  /// Returns the entry with these arguments, or null.
  Entry* find(const gpucoll_args& args);
  /// Records a call whose operation is at rest. `entry` is what `find` has returned for it.
  void note(Entry* entry, const Call& call, const OpRegistry& op_registry,
            std::unique_ptr<Operation> operation);

 private:
  static constexpr size_t kEntries = 8;

  Entry& add(const Call& call);

  size_t added_ = 0;
  std::array<uint32_t, kEntries> digests_{};  ///< With these, a search reads one cache line.
  std::array<std::unique_ptr<Entry>, kEntries> entries_;
};

}  // namespace gpucoll
