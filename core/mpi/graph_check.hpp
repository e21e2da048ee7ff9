// Finds out whether every rank of a communicator sees a neighbourhood collective.
//
// Open MPI returns from the blocking MPI_Neighbor_allgather and MPI_Neighbor_alltoall without
// calling any component on a rank whose counts are zero, even if other ranks have data. Ranks can
// number and agree on such calls only if that cannot happen.
//
// A call is two-sided on a rank that both sends and receives bytes. If two ranks are each other's
// neighbours in both directions, a call is two-sided on both or on neither. So if every rank but
// the first has such a neighbour with a lower rank, all ranks see the same two-sided calls. That
// holds for every Cartesian topology. For a graph each rank publishes that it is linked in this
// way, and the calls are staged until all are known to be. No rank ever waits for that.
#pragma once

#include "core/agree/internode_vote.hpp"
#include "core/context/team.hpp"

namespace gpucoll {

inline bool may_be_hidden(gpucoll_collective collective) {
  return collective == coll_neighbor_allgather || collective == coll_neighbor_alltoall;
}

class GraphCheck {
 public:
  ~GraphCheck();

  /// Returns whether all ranks are known to see a blocking call. Neither this method nor the
  /// destructor may be called with the process's mutex held.
  bool all_ranks_see(Team& team, const Sequence& sequence, const Shape& shape);

 private:
  Process* process_ = nullptr;
  bool passed_ = false;
  std::optional<InternodeVote> internode_vote_;  ///< A node votes once all its ranks are linked.
};

}  // namespace gpucoll
