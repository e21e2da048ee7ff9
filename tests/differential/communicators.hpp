// Random communicators. All ranks of MPI_COMM_WORLD draw alike, and those left out get none.
#pragma once

#include <mpi.h>

#include <memory>
#include <string>
#include <vector>

#include "tests/support/draw.hpp"

namespace gpucoll::test {

struct Communicator {
  std::string name;
  std::shared_ptr<MPI_Comm> handle;  ///< null on a rank that is left out
  int rank = 0;
  int size = 0;
  bool inter = false;
  bool first_group = true;
  /// Whom blocks go to and come from: every rank, the remote group, or neighbours.
  std::vector<int> destinations;
  std::vector<int> sources;
};

/// Some of the ranks, in some order. It is reused when the same is drawn again.
Communicator draw_intracommunicator(Draw& draw);
Communicator draw_intercommunicator(Draw& draw);
/// Cartesian, graph or distributed graph. `degenerate` allows a periodic dimension below three.
Communicator draw_topology(Draw& draw, bool degenerate);

/// Replaces an intracommunicator by a duplicate. The last one with the duplicate's context id had a
/// call that only one rank made, and that failed there.
void remake_after_failure(Draw& draw, Communicator& comm);

}  // namespace gpucoll::test
