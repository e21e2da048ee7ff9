// Copies a piece between the user's memory and a copy in ordinary host memory, for staging.
#pragma once

#include "core/context/process.hpp"

namespace gpucoll {

struct HostCopy {
  const Piece& piece;
  bool mixed;  ///< the piece may lie in several kinds of memory
  Place host;  ///< the copy, laid out like the piece or packed
  bool to_host;
  Stream stream;  ///< `free` if the application's default stream has been waited for
};

/// Returns once it is done. It needs a thread inside MPI, without the process's mutex. It works
/// without gpucoll's kernels and without device memory, but a piece with gaps is then slower.
void run_copy(Process& process, const HostCopy& copy);

}  // namespace gpucoll
