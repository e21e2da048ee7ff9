// Copies a piece between the user's memory and a copy in ordinary host memory, for staging.
#pragma once

#include "core/context/process.hpp"

namespace gpucoll {

struct HostCopy {
  const Piece& piece;
  bool mixed;  ///< the piece may lie in several kinds of memory
  Place host;  ///< the copy, laid out like the piece or packed
  bool to_host;
  Stream stream;  ///< `unordered` if the caller has already waited for the default stream
};

/// Blocks until the copy is done. Call it on a thread inside MPI, without the process's mutex. If
/// the copy kernel is unavailable, a piece with gaps takes the slower copy engine.
void run_copy(Process& process, const HostCopy& copy);

}  // namespace gpucoll
