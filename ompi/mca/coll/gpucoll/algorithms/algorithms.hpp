// The plan builders. Each is a pure function that appends one rank's steps to a plan.
#pragma once

#include <algorithm>

#include "kernels/plan/plan.hpp"

namespace gpucoll {

enum class Algorithm : uint8_t {
  ring,
  tree,
  one_shot,  ///< direct: every piece of data makes one hop
  two_shot,  ///< direct: reduce-scatter, then allgather
  mapped,    ///< direct, on the peers' own buffers: zero-copy
};

void build_ring(const Task& task, int rank, Plan& plan);
void build_tree(const Task& task, int rank, Plan& plan);
void build_one_shot(const Task& task, int rank, Plan& plan);
void build_two_shot(const Task& task, int rank, Plan& plan);
void build_mapped(const Task& task, int rank, Plan& plan);

/// Whether an algorithm has a plan for a pattern.
bool admits(Algorithm algorithm, Pattern pattern);

/// The most FIFOs that end at one rank.
int count_ports(Algorithm algorithm, int ranks);

/// How many stripes the steps of a plan over FIFOs fall into.
int count_stripes(Algorithm algorithm, Pattern pattern, int ranks);

void build_plan(Algorithm algorithm, const Task& task, int rank, Plan& plan);

inline bool is_exchange(Pattern pattern) {
  return pattern == Pattern::exchange || pattern == Pattern::scatter;
}

/// Of a zero-copy plan's slices. Coarse, so that a small message is one rank's single step.
inline constexpr uint64_t kMappedGranule = 4 * kKiB;

/// Part `index` of a block cut into `parts`, at multiples of `granule`. Late parts may be empty.
inline Block slice(uint64_t bytes, int parts, int index, uint64_t granule = 128) {
  const uint64_t each = round_up(ceil_div(bytes, parts), granule);
  const uint64_t offset = std::min(bytes, each * index);
  return {offset, std::min(each, bytes - offset), 0};
}

/// The size of a collective whose blocks are all the same.
inline uint64_t message_bytes(const Task& task) { return task.ranks[task.root].input[0].bytes; }

inline Operand input_block(const Task& task, int rank, int block = 0, uint64_t offset = 0) {
  return Operand::input(rank, task.ranks[rank].input[block].offset + offset);
}

inline Operand output_block(const Task& task, int rank, int block = 0, uint64_t offset = 0) {
  return Operand::output(rank, task.ranks[rank].output[block].offset + offset);
}

/// How many earlier blocks of `blocks` have the same peer as block `index`.
inline int occurrence(std::span<const Block> blocks, int index) {
  const auto earlier = blocks.first(index);
  return static_cast<int>(std::ranges::count(earlier, blocks[index].peer, &Block::peer));
}

/// The index of the block that is `peer`'s `nth`, or -1.
inline int find_block(std::span<const Block> blocks, int peer, int nth) {
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].peer == peer && nth-- == 0) return static_cast<int>(i);
  }
  return -1;
}

}  // namespace gpucoll
