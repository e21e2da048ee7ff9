// A transfer: a copy between a datatype's layout in memory and its packed form.
#pragma once

#include "kernels/program/base.hpp"

namespace gpucoll {

/// Part of one element of a datatype: `rows` rows of `count` stretches of `bytes` each.
struct Run {
  int64_t offset;
  uint64_t bytes;
  uint64_t count;
  int64_t stride;
  uint64_t rows;
  int64_t row_stride;
  uint64_t packed_offset;  ///< the bytes in all earlier runs

  friend bool operator==(const Run&, const Run&) = default;
};

/// One side of a transfer.
struct Place {
  uintptr_t origin;  ///< where the first element's offsets count from, or where packed byte 0 lies
  bool spread;       ///< laid out by the runs, not packed
};

struct Transfer {
  Place from;
  Place to;
  uint64_t begin;  ///< the range to move, in packed bytes
  uint64_t end;

  uint64_t element_bytes;
  int64_t extent;
  Run first_run;
  const Run* runs;  ///< all of them, if there are several
  uint32_t run_count;
  uint32_t unit;  ///< a power of two up to 16 that divides every address and length
  /// All of it is one run whose stretches are units and whose rows lie side by side.
  bool transposes;
};

/// The copy kernel's one parameter.
struct TransferBatch {
  static constexpr int kCapacity = 8;
  static constexpr uint32_t kThreads = 256;

  Transfer transfers[kCapacity];
};

}  // namespace gpucoll
