// Names a set of ranks briefly, however many there are.
#pragma once

#include <span>

#include "util/error.hpp"

namespace gpucoll {

/// Returns text such as "rank 3", "ranks 0-2,5" or "512 ranks (0,8,16,24,...)". The ranks ascend.
inline std::string describe_ranks(std::span<const int> ranks) {
  constexpr int kMaxRuns = 4;
  std::string list;
  for (size_t first = 0, runs = 0; first < ranks.size(); ++first) {
    if (runs++ == kMaxRuns) return fmt::format("{} ranks ({},...)", ranks.size(), list);
    list += fmt::format("{}{}", first > 0 ? "," : "", ranks[first]);
    const size_t begun = first;
    while (first + 1 < ranks.size() && ranks[first + 1] == ranks[first] + 1) ++first;
    if (first > begun) list += fmt::format("-{}", ranks[first]);
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + list;
}

}  // namespace gpucoll
