// A tuning file's rules. docs/tuning.md describes the format.
#pragma once

#include "core/tuning/override.hpp"

namespace gpucoll {

struct Rule {
  static constexpr uint64_t kAnyBytes = uint64_t{1} << 53;

  gpucoll_collective collective;
  int ranks = 0;  ///< zero for any number, as is the next
  int nodes = 0;
  uint64_t min_bytes = 0;  ///< of the call's largest block
  uint64_t max_bytes = kAnyBytes;
  Override forced{};

  friend bool operator==(const Rule&, const Rule&) = default;

  /// Whether it is for such a call, at some size.
  [[nodiscard]] bool covers(gpucoll_collective call, int call_ranks, int call_nodes) const;
  [[nodiscard]] bool matches(const SelectionKey& selection) const;
};

using Rules = std::vector<Rule>;

/// Both throw an `Error` that names the file, the place in it and the cause.
Rules load_rules(const std::string& path);
void save_rules(const Rules& rules, const std::string& path);

/// The same for files that differ only in their layout and comments.
uint64_t fingerprint(const Rules& rules);

/// What the parameters force for a collective.
Override forced_override(const gpucoll_settings& settings, gpucoll_collective collective);

/// That, or else the first rule that matches, with a collnet if the settings say so.
Override find_override(const gpucoll_settings& settings, const Rules& rules,
                       const SelectionKey& selection);

/// Whether the wish for a call on one node may be one that needs the ranks' buffers, however small.
/// A rank decides that before it has seen its peers' blocks, which may be larger than its own.
/// `imposed` is a tool's wish, which takes the place of the settings and the rules.
bool may_need_exports(const gpucoll_settings& settings, const Rules& rules,
                      const std::optional<Override>& imposed, gpucoll_collective collective,
                      int ranks, uint64_t own_block_bytes);

}  // namespace gpucoll
