// Counts the work in an algorithm's plans, so that the cost model needs no formula for it.
#pragma once

#include "core/tuning/route.hpp"

namespace gpucoll {

/// The number of a step's sources, or of its destinations, by kind.
struct Accesses {
  int own = 0;        ///< this rank's buffers, including its NVLS buffer
  int zero_copy = 0;  ///< peers' buffers
  int local = 0;      ///< FIFOs within the node
  int remote = 0;     ///< FIFOs between nodes
  int switched = 0;   ///< multicast addresses
  int signals = 0;

  friend bool operator==(const Accesses&, const Accesses&) = default;

  [[nodiscard]] int data() const { return own + zero_copy + local + remote + switched; }
  [[nodiscard]] int links() const { return local + remote + signals; }
};

/// What determines the cost of a step.
struct Load {
  uint64_t bytes;
  int channel_group;
  Accesses in;
  Accesses out;

  friend bool operator==(const Load&, const Load&) = default;
};

/// Bytes through a GPU's links.
struct Traffic {
  double in = 0;
  double out = 0;
};

struct RankWork {
  std::vector<std::pair<Load, int>> loads;  ///< each with its number of steps
  int local_peers = 0;                      ///< the ranks of its node that this rank sends to
  int net_links = 0;                        ///< the links to other nodes that this rank sends on
  int steps = 0;
  int operands = 0;
  // Both count this rank's accesses to its peers' memory, and the peers' accesses to its memory.
  Traffic zero_copy;
  Traffic switched;
};

/// The work of each rank of a team on one node, or across nodes of a few ranks in different roles.
/// Assumes that every block is as long as the call's longest, and that the root is rank 0.
std::vector<RankWork> survey(const Route& route, const SelectionKey& selection);

}  // namespace gpucoll
