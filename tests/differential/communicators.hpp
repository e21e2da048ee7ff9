// Random communicators. All ranks of MPI_COMM_WORLD draw the same one, and non-members get null.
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
  /// The ranks that blocks go to and come from: every rank, the remote group, or the neighbours.
  std::vector<int> destinations;
  std::vector<int> sources;
};

/// A random subset of the ranks, in a random order. Equal draws reuse the communicator.
Communicator draw_intracommunicator(Draw& draw);
Communicator draw_intercommunicator(Draw& draw);
/// Cartesian, graph or distributed graph.
Communicator draw_topology(Draw& draw);

/// Replaces an intracommunicator by a duplicate. The previous communicator with the duplicate's
/// context id had a call that only one rank made, and that failed on that rank.
void remake_after_failure(Draw& draw, Communicator& comm);

}  // namespace gpucoll::test
