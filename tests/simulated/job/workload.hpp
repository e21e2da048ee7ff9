// A pair of buffers on which any of gpucoll-perf's collectives can be called again and again.
#pragma once

#include <algorithm>

#include "tests/support/memory.hpp"
#include "tools/perf/collectives.hpp"

namespace gpucoll::simulated {

class Workload {
 public:
  /// Zero-copy begins with a buffer's third use.
  static constexpr int kWarmUps = 3;

  /// Each buffer has room for `blocks` blocks. Memory is touched only when a call uses it.
  Workload(MPI_Comm comm, uint64_t block_bytes, int blocks, test::Memory kind)
      : input_(test::allocate(block_bytes * blocks, kind)),
        output_(test::allocate(block_bytes * blocks, kind)) {
    perf::Arguments& a = arguments_;
    MPI_Comm_rank(comm, &a.rank);
    MPI_Comm_size(comm, &a.ranks);
    a.comm = comm;
    a.input = input_.get();
    a.output = output_.get();
    a.block_bytes = block_bytes;
    a.count = static_cast<int>(block_bytes / sizeof(int));
    a.type = MPI_INT;
    a.op = MPI_SUM;
    MPI_Type_contiguous(a.count, a.type, &a.input_block);
    MPI_Type_commit(&a.input_block);
    a.output_block = a.input_block;
    for (int block = 0; block < blocks; ++block) {
      a.counts.push_back(a.count);
      a.displacements.push_back(block * a.count);
      a.byte_displacements.push_back(static_cast<int>(block * block_bytes));
      a.wide_displacements.push_back(a.byte_displacements.back());
      a.types.push_back(a.type);
    }
  }

  ~Workload() { MPI_Type_free(&arguments_.input_block); }
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  void call(const perf::Collective& collective) const {
    collective.call(arguments_, Form::blocking, nullptr);
  }

  void warm_up(const perf::Collective& collective) const {
    for (int use = 0; use < kWarmUps; ++use) call(collective);
  }

 private:
  std::shared_ptr<void> input_;
  std::shared_ptr<void> output_;
  perf::Arguments arguments_{};
};

}  // namespace gpucoll::simulated
