// Chooses how a call runs. The choice depends only on what all ranks know, so all make the same.
#pragma once

#include <string>

#include "algorithms/algorithms.hpp"
#include "kernels/plan/program.hpp"
#include "tuning/settings.h"

namespace gpucoll {

/// What the team's GPUs and links allow.
struct Hardware {
  int max_channels;      ///< blocks per rank that are sure to be resident together
  int leader_channels;   ///< blocks for one rank that runs the steps of all on its GPU
  int flagged_channels;  ///< channels that have LL and LL128 slots
  uint64_t bulk_bytes;   ///< a rank's room for Simple slots
  int flagged_links;     ///< how many links to other nodes can have LL slots
  uint64_t arena_bytes;  ///< the same for its links to other nodes
  bool time_sliced;      ///< some ranks share a GPU and cannot run kernels at the same time
  bool whole_lines;      ///< no link tears a 128-byte line
  bool full_mesh;        ///< every pair has a fast link of its own
};

struct Situation {
  Pattern pattern;
  int ranks;
  uint64_t largest_block_bytes;
  bool mappable;  ///< every rank offers its buffers to its peers
  /// Some rank has not waited for its default stream, and all run the executor on unpacked input.
  bool may_greet;
  Hardware hardware;
  /// In an exchange: the most that a rank sends, in multiples of the largest block.
  int like_blocks = 1;
  // Only for a team on several nodes.
  const Cluster* cluster = nullptr;
  uint64_t total_bytes = 0;  ///< of all ranks' shares
  int degree = 0;            ///< the most peers that a rank has in a direct plan
  bool alltoall = false;     ///< every rank has one block of the same size for every rank
  bool blocking = false;
};

struct Route {
  Algorithm algorithm;
  Protocol protocol;
  bool delegated;  ///< on each GPU one rank runs the steps of all
  int channels;
  uint32_t chunk_bytes;
  /// Each kernel waits until its partners' have started. Zero-copy ranks that do not greet must
  /// have their buffers ready before they vote.
  bool greets = false;
  bool streams = false;  ///< see `Program::streams`
  int stripes = 1;
  int bands = 1;  ///< if several, each stripe keeps to channels of its own
  bool spans_nodes = false;
  int legs = 0;  ///< the number of ranks, if the chunks are cut to fit a burst

  [[nodiscard]] bool zero_copy() const { return algorithm == Algorithm::mapped; }
  [[nodiscard]] uint32_t slot_bytes() const;
  /// Such as "ring/ll128".
  [[nodiscard]] std::string name() const;
  /// The name, and every other choice.
  [[nodiscard]] std::string describe() const;
};

/// Whether a rank whose largest block has this size gains from offering its buffers to its peers.
bool worth_mapping(uint64_t block_bytes, int ranks);

/// For a team on one node, and for one on several.
Route choose_route(const Situation& situation, const gpucoll_settings& settings);
Route choose_cluster_route(const Situation& situation, const gpucoll_settings& settings);

}  // namespace gpucoll
