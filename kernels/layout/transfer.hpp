// A transfer: a copy between a datatype's layout in memory and its packed form.
#pragma once

#include "kernels/program/base.hpp"

namespace gpucoll {

/// Part of one element of a datatype: `rows` rows of `count` contiguous blocks of `bytes` each.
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

/// The source or the destination of a transfer.
struct Place {
  uintptr_t origin;  ///< the origin of the first element, or the address of packed byte 0
  bool spread;       ///< true for the datatype's layout, false for the packed form
};

struct Transfer {
  Place from;
  Place to;
  uint64_t begin;  ///< the range to move, in packed bytes
  uint64_t end;

  uint64_t element_bytes;
  int64_t extent;
  Run first_run;
  const Run* runs;  ///< the table of all runs; used only if there are several
  uint32_t run_count;
  uint32_t unit;  ///< a power of two up to 16 that divides every address and length
  /// The transfer is a matrix transpose: one run, with blocks of one unit and rows one unit apart.
  bool transposes;
};

/// The copy kernel's one parameter.
struct TransferBatch {
  static constexpr int kCapacity = 8;
  static constexpr uint32_t kThreads = 256;

  Transfer transfers[kCapacity];
};

}  // namespace gpucoll
