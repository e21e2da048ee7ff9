// A `Piece` is the part of a user's buffer that a call sends to, or receives from, one peer.
#pragma once

#include "core/call/datatype.hpp"

namespace gpucoll {

/// Addresses [begin, end).
struct Range {
  uintptr_t begin = UINTPTR_MAX;
  uintptr_t end = 0;

  [[nodiscard]] bool empty() const { return begin >= end; }
  void include(const Range& other) {
    begin = std::min(begin, other.begin);
    end = std::max(end, other.end);
  }
};

struct Piece {
  uintptr_t origin = 0;
  uint64_t count = 0;
  void* type = nullptr;
  gpucoll_layout layout{};

  // These members are filled in only when gpucoll moves the data itself.
  int peer = 0;
  Allocation home{};
  std::shared_ptr<Datatype> datatype{};  ///< null if the piece is contiguous

  [[nodiscard]] uint64_t bytes() const { return count * layout.size; }
  /// The lowest address of the first element's data. The origin itself need not hold data.
  [[nodiscard]] uintptr_t first_byte() const { return origin + layout.true_lower_bound; }

  /// Whether any number of elements of this type would be contiguous.
  [[nodiscard]] bool is_array() const {
    return layout.dense && layout.extent == static_cast<int64_t>(layout.size);
  }

  [[nodiscard]] bool contiguous() const {
    return bytes() == 0 || is_array() || (layout.dense && count == 1);
  }

  [[nodiscard]] Range range() const {
    if (bytes() == 0) return {};
    const int64_t last = static_cast<int64_t>(count - 1) * layout.extent;
    return {first_byte() + std::min<int64_t>(0, last),
            first_byte() + std::max<int64_t>(0, last) + layout.true_extent};
  }

  [[nodiscard]] const Run* host_runs() const {
    return datatype ? datatype->runs().data() : nullptr;
  }

  /// The piece as the source or destination of a transfer, displaced by `shift` bytes.
  [[nodiscard]] Place place(intptr_t shift) const {
    return datatype ? Place{origin + shift, true} : Place{first_byte() + shift, false};
  }

  /// Describes a copy of packed bytes [begin, end) of this piece. `runs` is the datatype's table,
  /// in memory that the CPU or GPU which does the copy can read.
  [[nodiscard]] Transfer transfer(Place from, Place to, uint64_t begin, uint64_t end,
                                  const Run* runs) const {
    Transfer result{from, to, begin, end, layout.size, layout.extent, {}, runs, 0, 0, false};
    uint64_t bits = sizeof(Pack) | from.origin | to.origin | begin | end;
    if (datatype) {
      result.first_run = datatype->runs().front();
      result.run_count = datatype->runs().size();
      bits |= datatype->address_bits() | (count > 1 ? layout.extent : 0);
    }
    result.unit = bits & -bits;
    if (result.run_count == 1 && from.spread != to.spread && end - begin == bytes()) {
      find_transposition(result);
    }
    return result;
  }

 private:
  void find_transposition(Transfer& transfer) const {
    Run run = transfer.first_run;
    if (run.rows == 1) {
      run.rows = count;
      run.row_stride = layout.extent;
    } else if (count > 1) {
      return;
    }
    transfer.transposes =
        run.rows > 1 && run.bytes == transfer.unit && run.row_stride == transfer.unit;
    if (transfer.transposes) transfer.first_run = run;
  }
};

}  // namespace gpucoll
