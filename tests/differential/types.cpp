#include "tests/differential/types.hpp"

#include <array>
#include <numeric>

namespace gpucoll::test {

int draw_divisor(Draw& draw, int value) { return std::gcd(value, draw.between(1, value)); }

Types::~Types() {
  for (MPI_Datatype& type : made_) MPI_Type_free(&type);
}

template <class... Parameters, class... Arguments>
MPI_Datatype Types::make(int (*constructor)(Parameters...), Arguments... arguments) {
  MPI_Datatype& type = made_.emplace_back();
  constructor(arguments..., &type);
  MPI_Type_commit(&type);
  return type;
}

// NOLINTNEXTLINE(misc-no-recursion)
MPI_Datatype Types::any(Draw& draw, MPI_Datatype base, int length) {
  // Each level multiplies the gaps, so that a deep type could span more than any memory.
  constexpr MPI_Aint kMaxSpread = 64;
  for (;;) {
    MPI_Datatype type = nest(draw, base, length);
    if (Bounds(type).extent <= kMaxSpread * length * Bounds(base).extent) return type;
  }
}

// NOLINTNEXTLINE(misc-no-recursion)
MPI_Datatype Types::nest(Draw& draw, MPI_Datatype base, int length) {
  if (length == 1 && draw.percent(75)) return base;
  if (length > 1 && draw.percent(15)) {
    const int first = draw.between(1, length - 1);
    std::array parts = {any(draw, base, first), any(draw, base, length - first)};
    const Bounds low(parts[1]);
    const Bounds high(parts[0]);
    const std::array lengths = {1, 1};
    // The second part lies before the first.
    const std::array<MPI_Aint, 2> offsets = {
        low.lower + low.extent - high.lower + draw.between(0, 9), 0};
    // Explicit bounds of one part would otherwise hide the other.
    return make(MPI_Type_create_resized,
                make(MPI_Type_create_struct, 2, lengths.data(), offsets.data(), parts.data()),
                low.lower, offsets[0] + high.lower + high.extent - low.lower);
  }

  const int rows = draw_divisor(draw, length);
  const int columns = draw_divisor(draw, length / rows);
  MPI_Datatype part = any(draw, base, length / rows / columns);
  const int stride = columns + draw.between(0, 3);
  switch (draw.between(0, 4)) {
    case 0: return make(MPI_Type_contiguous, rows * columns, part);
    case 1: return make(MPI_Type_vector, rows, columns, draw.percent(70) ? stride : -stride, part);
    case 2: {
      std::vector<int> starts(rows);
      for (int row = 0; row < rows; ++row) starts[row] = (row - 1) * stride;
      draw.shuffle(starts);
      return make(MPI_Type_indexed, rows, std::vector(rows, columns).data(), starts.data(), part);
    }
    case 3: {
      const std::array sizes = {rows + 1, stride};
      const std::array chosen = {rows, columns};
      const std::array starts = {draw.between(0, 1), stride - columns};
      MPI_Datatype array = make(MPI_Type_create_subarray, 2, sizes.data(), chosen.data(),
                                starts.data(), draw.among({MPI_ORDER_C, MPI_ORDER_FORTRAN}), part);
      // A subarray ignores the lower bound of its element type, so restore it.
      return make(MPI_Type_create_resized, array, Bounds(part).lower, Bounds(array).extent);
    }
    default: {
      MPI_Datatype row = make(MPI_Type_contiguous, rows * columns, part);
      const Bounds bounds(row);
      const MPI_Aint before = draw.between(0, 2) * MPI_Aint{8};
      return make(MPI_Type_create_resized, row, bounds.lower - before,
                  bounds.extent + before + draw.between(0, 4));
    }
  }
}

MPI_Datatype Types::column(MPI_Datatype base, int rows, int columns) {
  return make(MPI_Type_create_resized, make(MPI_Type_vector, rows, 1, columns, base), 0,
              Bounds(base).extent);
}

MPI_Datatype Types::at(MPI_Datatype type, const void* address) {
  const auto offset = reinterpret_cast<MPI_Aint>(address);
  const Bounds bounds(type);
  return make(MPI_Type_create_resized, make(MPI_Type_create_hindexed_block, 1, 1, &offset, type),
              bounds.lower + offset, bounds.extent);
}

}  // namespace gpucoll::test
