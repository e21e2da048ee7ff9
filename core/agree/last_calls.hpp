// Prints what each rank of a team has last started and finished.
#pragma once

#include "core/context/team.hpp"

namespace gpucoll {

enum class Occasion {
  stall,    ///< One rank prints the last calls of all nodes.
  timeout,  ///< One rank does so, and the others give it time before they fail.
  error,    ///< One rank of the node prints that node's last calls, without waiting.
};

/// Any number of ranks may call this at once. It prints nothing unless the team is connected.
void print_last_calls(const Team& team, Occasion occasion) noexcept;

/// Returns the lines for some ranks' answers to `Question::Kind::last_calls`. Ranks that are in the
/// same calls share a line, and only the largest set of those and a few of the smallest get one.
std::vector<std::string> describe_last_calls(std::span<const int> ranks,
                                             std::span<const Bytes> answers, uint64_t team);

/// Returns text such as "iallreduce of 16 bytes, sum on float".
std::string describe_call(const RecordedCall& call);

}  // namespace gpucoll
