// Every pairing of operation and type that MPI allows, with operands whose result is exact.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <span>
#include <string>

#include "tests/support/draw.hpp"

namespace gpucoll::test {

struct Reduction {
  std::string name;
  MPI_Op op;
  MPI_Datatype type;
  /// Turns random bytes into an operand. Null if any bytes will do.
  void (*make_operand)(std::byte* element);
  bool has_kernel;
};

/// Needs MPI_Init.
Reduction draw_reduction(Draw& draw);

}  // namespace gpucoll::test
