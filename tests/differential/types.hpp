// Random derived datatypes.
#pragma once

#include <mpi.h>

#include <vector>

#include "tests/support/draw.hpp"

namespace gpucoll::test {

struct Bounds {
  explicit Bounds(MPI_Datatype type) {
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &true_lower, &true_extent);
  }

  MPI_Aint lower = 0;
  MPI_Aint extent = 0;
  MPI_Aint true_lower = 0;
  MPI_Aint true_extent = 0;
};

/// Makes committed datatypes, and frees them in its destructor.
class Types {
 public:
  Types() = default;
  ~Types();
  Types(const Types&) = delete;
  Types& operator=(const Types&) = delete;

  /// A random type that contains `length` elements of `base`. Consecutive elements of the type do
  /// not overlap, and their gaps are bounded.
  MPI_Datatype any(Draw& draw, MPI_Datatype base, int length);
  /// A column of a matrix, with the extent of one `base`.
  MPI_Datatype column(MPI_Datatype base, int rows, int columns);
  /// The same type at an absolute address, for MPI_BOTTOM.
  MPI_Datatype at(MPI_Datatype type, const void* address);

 private:
  MPI_Datatype nest(Draw& draw, MPI_Datatype base, int length);
  template <class... Parameters, class... Arguments>
  MPI_Datatype make(int (*constructor)(Parameters...), Arguments... arguments);

  std::vector<MPI_Datatype> made_;
};

/// Any number that divides `value`.
int draw_divisor(Draw& draw, int value);

}  // namespace gpucoll::test
