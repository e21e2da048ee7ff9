// An MPI datatype flattened for the copy kernel: one element's contiguous blocks, as strided runs.
#pragma once

#include <map>

#include "backends/device.hpp"
#include "core/call/services.h"

namespace gpucoll {

class Datatype {
 public:
  /// The limit on the runs of one element. A table of this length takes 14 GiB.
  static constexpr size_t kMaxRuns = size_t{1} << 28;

  explicit Datatype(size_t max_runs = kMaxRuns) : max_runs_(max_runs) {}

  /// Flattens a type on first use, and caches the result in a note attached to the type. A new type
  /// that is built like an earlier one gets that one's result.
  static std::shared_ptr<Datatype> of(const gpucoll_type_services& services, void* type);
  static void drop_note(void* note);
  /// Releases what is kept of the types that have been freed.
  static void forget_all();

  /// Adds the next contiguous block. Throws if the type needs too many runs.
  void append(int64_t offset, uint64_t bytes);

  [[nodiscard]] std::span<const Run> runs() const { return runs_; }
  /// The bitwise or of every offset, stride and length.
  [[nodiscard]] uint64_t address_bits() const { return address_bits_; }

  /// A copy of the runs that kernels on `device` can read. `key` identifies the device context.
  const Run* runs_on(Device& device, uint64_t key);

 private:
  static std::shared_ptr<Datatype> flatten(const gpucoll_type_services& services, void* type);
  void fold_open_block();
  void fold_rows();

  size_t max_runs_;
  std::vector<Run> runs_;
  uint64_t address_bits_ = 0;
  uint64_t packed_bytes_ = 0;
  int64_t open_offset_ = 0;
  uint64_t open_bytes_ = 0;
  std::map<uint64_t, Storage> tables_;
};

}  // namespace gpucoll
