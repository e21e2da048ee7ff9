// A random task, and what it must produce by MPI's definitions. No algorithm's code is involved.
#pragma once

#include "core/algorithms/algorithms.hpp"
#include "tests/support/draw.hpp"
#include "util/settings.h"

namespace gpucoll::test {

inline constexpr std::array kPatterns = {
    Pattern::allreduce, Pattern::reduce,         Pattern::bcast,
    Pattern::allgather, Pattern::reduce_scatter, Pattern::scan,
    Pattern::exscan,    Pattern::exchange,       Pattern::scatter};

/// Returns a collective that has the pattern.
inline gpucoll_collective collective_of(Pattern pattern) {
  return std::array{coll_allreduce, coll_reduce, coll_bcast,    coll_allgather, coll_reduce_scatter,
                    coll_scan,      coll_exscan, coll_alltoall, coll_scatter}
      .at(static_cast<int>(pattern));
}

/// The algorithms of the table that pass a filter, so that a new row is tested automatically.
inline std::vector<Algorithm> algorithms_where(bool (*filter)(const AlgorithmInfo&)) {
  std::vector<Algorithm> algorithms;
  for (const AlgorithmInfo& info : all_algorithms()) {
    if (filter(info)) algorithms.push_back(info.id);
  }
  return algorithms;
}

/// An output block is the reduction of what ranks [first, end) have at `offset` of their inputs.
struct Origin {
  int first;
  int end;
  uint64_t offset;
};

class Problem {
 public:
  enum class Blocks {
    any,
    sparse,    ///< all but a few ranks' shares are empty, and in an exchange a rank has few peers
    alltoall,  ///< in an exchange, one of the full size between any two ranks
  };

  /// Blocks have up to `max_bytes`, in multiples of `unit`. With `in_place`, a rank's input and
  /// output may be one buffer.
  Problem(Draw& draw, Pattern pattern, int ranks, uint64_t max_bytes, uint64_t unit, bool in_place,
          Blocks blocks = Blocks::any);
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;

  /// Use `Task::of` for a rank's view.
  [[nodiscard]] const Task& task() const { return task_; }
  /// Assigns the task's ranks to nodes.
  void spread_over(const Cluster& cluster, int ring_count, uint64_t piece_bytes = 0) {
    task_.cluster = &cluster;
    task_.ring_count = ring_count;
    task_.piece_bytes = piece_bytes;
  }

  /// Makes the task an average of floats, except for a prefix sum, whose averages are staged.
  void average() {
    task_.averages = task_.pattern != Pattern::scan && task_.pattern != Pattern::exscan;
  }

  [[nodiscard]] Origin origin(int rank, int block) const;
  [[nodiscard]] bool shares_buffer(int rank) const;
  /// Which buffer an operand lies in, if each rank has three: input, output and scratch.
  [[nodiscard]] int buffer_index(const Operand& operand) const;
  [[nodiscard]] uint64_t largest_block_bytes() const;
  /// A size that holds either a rank's input or its output.
  [[nodiscard]] uint64_t buffer_bytes(int rank) const;

 private:
  void draw_edges(Draw& draw, uint64_t max_units, uint64_t unit);

  bool in_place_;
  Blocks blocks_;
  std::vector<Block> shares_;
  std::vector<std::vector<Block>> inputs_;
  std::vector<std::vector<Block>> outputs_;
  std::vector<Buffers> buffers_;
  Task task_;
};

}  // namespace gpucoll::test
