// A rank cannot see the blocks of ranks on other nodes. These summaries travel with its vote.
#pragma once

#include <bit>
#include <set>
#include <unordered_map>

#include "core/algorithms/task.hpp"
#include "util/hash.hpp"

namespace gpucoll {

/// The checksums of all ranks add up to zero if the sender and the receiver of every block give it
/// the same size.
inline uint64_t size_checksum_of(Pattern pattern, int rank, int ranks, const Buffers& own) {
  uint64_t sum = 0;
  if (has_shares(pattern)) {
    const bool gathers = pattern == Pattern::allgather;
    const std::span shares = gathers ? own.output : own.input;
    uint64_t sizes = 0;
    for (const Block& share : shares) sizes = mix(sizes, share.bytes);
    sum = mix(sizes, rank) - mix(sizes, (rank + 1) % ranks);
    sum += mix((gathers ? own.input : own.output)[0].bytes, rank) - mix(shares[rank].bytes, rank);
  } else if (is_exchange(pattern)) {
    const auto add = [&](std::span<const Block> blocks, bool sends) {
      std::unordered_map<int, uint64_t> earlier;
      for (const Block& block : blocks) {
        const uint64_t ends = sends ? mix(rank, block.peer) : mix(block.peer, rank);
        const uint64_t name = mix(mix(ends, earlier[block.peer]++), block.bytes);
        sum += sends ? name : -name;
      }
    };
    add(own.input, true);
    add(own.output, false);
  }
  return sum;
}

/// Returns a bound on a rank's peers in a direct plan. It is rounded up, so that ranks seldom
/// differ.
inline int degree_of(Pattern pattern, int ranks, const Buffers& own) {
  constexpr size_t kMinimum = 16;
  if (!is_exchange(pattern)) return ranks - 1;
  std::set<int> peers;
  for (const std::span blocks : {own.input, own.output}) {
    for (const Block& block : blocks) peers.insert(block.peer);
  }
  return std::min<int>(ranks - 1, std::bit_ceil(std::max(kMinimum, peers.size())));
}

}  // namespace gpucoll
