// An order: a stream call, checked and reduced to addresses, so that it can wait for its group to
// end.
#pragma once

#include "core/context/team.hpp"

namespace gpucoll {

struct StreamOp {
  /// For a send, its one block is an input, and for a receive an output.
  enum class Kind { collective, message };

  Kind kind;
  std::shared_ptr<Team> team;
  UserStream stream;
  Signature signature{};
  Reduction reduction{};
  uint64_t bytes = 0;  ///< of its larger buffer
  uint64_t block_bytes = 0;
  /// Their offsets are addresses.
  std::vector<Block> input{};
  std::vector<Block> output{};
  /// Of the input and the output. A graph's own memory has none until the graph runs.
  std::array<Allocation, 2> homes{};
  bool overwrites_input = false;  ///< in a way that peers which map the input would error record
  std::optional<Transfer> afterwards{};

  [[nodiscard]] Pattern pattern() const { return pattern_of(signature.collective); }
  /// Zero if it has no buffer that tells.
  [[nodiscard]] uintptr_t context() const {
    return homes[0].on_device() ? homes[0].context : homes[1].context;
  }
};

/// Both throw for a bad argument. They are empty if there is nothing to do.
std::optional<StreamOp> describe_collective(Process& process, const std::shared_ptr<Team>& team,
                                            const gpucoll_args& args, UserStream stream);
std::optional<StreamOp> describe_message(Process& process, const std::shared_ptr<Team>& team,
                                         const gpucoll_side& side, bool sends, int peer,
                                         UserStream stream);

}  // namespace gpucoll
