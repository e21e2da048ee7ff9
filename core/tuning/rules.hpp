// A tuning file's rules. docs/tuning.md describes the format.
#pragma once

#include "core/tuning/override.hpp"

namespace gpucoll {

struct Rule {
  static constexpr uint64_t kAnyBytes = uint64_t{1} << 53;

  gpucoll_collective collective;
  int ranks = 0;           ///< zero matches any number
  int nodes = 0;           ///< zero matches any number
  uint64_t min_bytes = 0;  ///< of the call's largest block
  uint64_t max_bytes = kAnyBytes;
  Override forced{};

  friend bool operator==(const Rule&, const Rule&) = default;

  /// Whether the rule applies to such a call at some message size.
  [[nodiscard]] bool covers(gpucoll_collective call, int call_ranks, int call_nodes) const;
};

using Rules = std::vector<Rule>;

/// Both throw an `Error` that names the file, the place in it and the cause.
Rules load_rules(const std::string& path);
void save_rules(const Rules& rules, const std::string& path);

/// A hash that ignores a file's layout and comments, by which ranks compare their rules.
uint64_t fingerprint(const Rules& rules);

/// What the parameters force, or else the first matching rule. coll_gpucoll_collnet amends either.
Override find_override(const gpucoll_settings& settings, const Rules& rules,
                       const SelectionKey& selection);

/// Whether the ranks of a call across nodes should map the buffers of their node. All of them get
/// the same answer.
bool wants_mapping(const gpucoll_settings& settings, gpucoll_collective collective,
                   const Cluster& cluster, uint64_t block_bytes);

/// Whether the override for a call on one node may need exported buffers, however small. A rank
/// must decide this before it sees its peers' blocks, which may be larger than its own. `imposed`
/// is a tool's override, which replaces the settings and the rules.
bool may_need_exports(const gpucoll_settings& settings, const Rules& rules,
                      const std::optional<Override>& imposed, gpucoll_collective collective,
                      int ranks, uint64_t own_block_bytes);

}  // namespace gpucoll
