// One collective at one size: its buffers, its arguments, its timing and the check of its result.
#pragma once

#include <functional>
#include <memory>

#include "tools/perf/collectives.hpp"
#include "tools/perf/options.hpp"

namespace gpucoll::perf {

class Workload {
 public:
  /// The larger buffer has about `bytes`: whole elements, and at least one in each block.
  Workload(const Collective& collective, const Options& options, MPI_Comm comm, uint64_t bytes);
  ~Workload();
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  [[nodiscard]] uint64_t bytes() const { return arguments_.counts.size() * block_bytes(); }

  /// Calls the collective in its blocking form.
  void call() const { collective_.call(arguments_, Form::blocking, nullptr); }
  /// Replaces the buffers for --fresh-buffers, and the communicator for --fresh-comm.
  void renew();
  /// Fills the output with a value that no result has.
  void poison();
  /// Counts the wrong output elements of all ranks. It is collective.
  [[nodiscard]] uint64_t count_wrong() const;

 private:
  [[nodiscard]] uint64_t block_bytes() const { return arguments_.block_bytes; }
  [[nodiscard]] MPI_Datatype make_block_type(Layout layout, int side) const;
  [[nodiscard]] std::shared_ptr<void> allocate(Blocks kind) const;
  void take_buffers();
  /// Writes the expected contents of the block that `origin` describes, packed.
  void generate(const Origin& origin, std::byte* block) const;

  const Collective& collective_;
  const Options& options_;
  MPI_Comm first_comm_;
  Arguments arguments_{};
  std::shared_ptr<void> input_;
  std::shared_ptr<void> output_;
  std::shared_ptr<void> poison_;  ///< what a fresh output is filled with
};

/// The largest input value. Inputs are small whole numbers, so their sums are exact in any order.
int largest_input(const Options& options, int ranks);

/// Makes a workload for each of the options' sizes.
void for_each_size(const Collective& collective, const Options& options,
                   const std::function<void(Workload&)>& visit);

/// Returns the sorted times of the calls. Each call follows a barrier, and its time is that of the
/// slowest rank. Calls run in growing batches, and no batch starts after `max_seconds`. `prepare`
/// runs before each barrier, and is not timed.
std::vector<double> time_calls(
    const std::function<void()>& call, size_t max_calls, double max_seconds,
    const std::function<void()>& prepare = [] {});

inline double median(const std::vector<double>& sorted) { return sorted[sorted.size() / 2]; }

}  // namespace gpucoll::perf
