// A stream call, checked and reduced to addresses, so that it can wait for the end of its group.
#pragma once

#include "core/context/team.hpp"

namespace gpucoll {

struct StreamOp {
  /// A message has one block, which is an input for a send and an output for a receive.
  enum class Kind { collective, message };

  Kind kind;
  std::shared_ptr<Team> team;
  UserStream stream;
  Signature signature{};
  Reduction reduction{};
  uint64_t bytes = 0;        ///< The size of the larger buffer.
  uint64_t block_bytes = 0;  ///< The route is selected for blocks of this size.
  /// The offsets of these blocks are addresses.
  std::vector<Block> input{};
  std::vector<Block> output{};
  /// The allocations of the input and the output. A graph's own memory has none until it runs.
  std::array<Allocation, 2> homes{};
  bool overwrites_input = false;         ///< It is an Alltoall in place.
  std::vector<Transfer> afterwards{};    ///< Copies that follow the kernel, one after another.
  std::optional<Transfer> beforehand{};  ///< A copy that fills the input.

  [[nodiscard]] CallKind call_kind() const {
    using enum CallKind::Part;
    const CallKind::Part part = input.empty() ? receive : send;
    return {signature.collective, GPUCOLL_ON_STREAM, kind == Kind::message ? part : collective};
  }
  /// Returns zero if no buffer shows the context.
  [[nodiscard]] uintptr_t context() const {
    return homes[0].on_device() ? homes[0].context : homes[1].context;
  }
};

/// Both functions throw for a bad argument, and return nothing if the call moves no data.
std::optional<StreamOp> describe_collective(const std::shared_ptr<Team>& team,
                                            const gpucoll_args& args, UserStream stream);
std::optional<StreamOp> describe_message(const std::shared_ptr<Team>& team,
                                         const gpucoll_side& side, bool sends, int peer,
                                         UserStream stream);

}  // namespace gpucoll
