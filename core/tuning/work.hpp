// What an algorithm's plans ask of the hardware, read off the plans themselves.
#pragma once

#include "core/tuning/selection_key.hpp"

namespace gpucoll {

/// A step's sources, or its destinations.
struct Accesses {
  int own = 0;        ///< this rank's buffers and window
  int zero_copy = 0;  ///< peers' buffers
  int local = 0;      ///< FIFOs within the node
  int remote = 0;     ///< FIFOs between nodes
  int switched = 0;
  int signals = 0;

  friend bool operator==(const Accesses&, const Accesses&) = default;

  [[nodiscard]] int data() const { return own + zero_copy + local + remote + switched; }
  [[nodiscard]] int links() const { return local + remote + signals; }
};

/// Steps that cost the same.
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
  std::vector<std::pair<Load, int>> loads;  ///< and how many steps have each
  int local_peers = 0;                      ///< that it sends to
  int operands = 0;
  // Its own accesses, and those of others to its memory.
  Traffic zero_copy;
  Traffic switched;
};

/// One for each rank of a team on one node. Across nodes, for a few that have the different roles.
/// Every block of the call is taken to be as long as its longest, and the root to be rank 0.
std::vector<RankWork> survey(Algorithm algorithm, int ring_count, const SelectionKey& selection);

}  // namespace gpucoll
