#include "core/tuning/rules.hpp"

#include "core/tuning/grammar.hpp"
#include "util/json_file.hpp"

namespace gpucoll {
namespace {

constexpr int kVersion = 1;
constexpr size_t kMaxRules = 4096;

Rule read(const Field& field) {
  field.allow({"collective", "ranks", "nodes", "min_bytes", "max_bytes", "algorithm", "protocol",
               "channels", "chunk_bytes"});
  Rule rule{static_cast<gpucoll_collective>(field["collective"].choice(kCollectiveNames))};
  const auto number = [&](const char* key, auto& value, int64_t minimum, int64_t limit) {
    if (field.has(key)) value = field[key].number(minimum, limit);
  };
  const auto choice = [&]<class T>(const char* key, T& value, const Grammar& grammar) {
    if (!field.has(key)) return;
    const std::optional read = grammar.read(field[key].name());
    field[key].require(read.has_value(), "is {}, and must be one of {}", field[key].value.dump(),
                       grammar.valid);
    value = static_cast<T>(*read);
  };
  number("ranks", rule.ranks, 1, INT_MAX);
  number("nodes", rule.nodes, 1, rule.ranks > 0 ? rule.ranks : INT_MAX);
  number("min_bytes", rule.min_bytes, 0, Rule::kAnyBytes);
  number("max_bytes", rule.max_bytes, rule.min_bytes, Rule::kAnyBytes);
  choice("algorithm", rule.forced.algorithm, grammar::kAlgorithm);
  choice("protocol", rule.forced.protocol, grammar::kProtocol);
  number("channels", rule.forced.max_channels, 1, kMaxChannels);
  number("chunk_bytes", rule.forced.max_chunk_bytes, kChunkGranule, Method::kAnyChunkBytes);
  return rule;
}

/// Formats a tuning file, with one rule on each line.
std::string write(const Rules& rules) {
  std::string lines;
  for (const Rule& rule : rules) {
    Json json = {{"collective", kCollectiveNames[rule.collective]}};
    const auto unless = [&](bool left_out, const char* key, const Json& value) {
      if (!left_out) json[key] = value;
    };
    const Override& forced = rule.forced;
    unless(rule.ranks == 0, "ranks", rule.ranks);
    unless(rule.nodes == 0, "nodes", rule.nodes);
    unless(rule.min_bytes == 0, "min_bytes", rule.min_bytes);
    unless(rule.max_bytes == Rule::kAnyBytes, "max_bytes", rule.max_bytes);
    unless(forced.algorithm == GPUCOLL_ALGORITHM_AUTO, "algorithm",
           kAlgorithmNames[forced.algorithm]);
    unless(forced.protocol == GPUCOLL_PROTOCOL_AUTO, "protocol", kProtocolNames[forced.protocol]);
    unless(forced.max_channels == 0, "channels", forced.max_channels);
    unless(forced.max_chunk_bytes == 0, "chunk_bytes", forced.max_chunk_bytes);
    lines += fmt::format("{}{}", lines.empty() ? "\n    " : ",\n    ", json.dump());
  }
  return fmt::format("{{\n  \"version\": {},\n  \"rules\": [{}\n  ]\n}}", kVersion, lines);
}

Override override_from_parameters(const gpucoll_settings& settings, gpucoll_collective collective) {
  if (collective == coll_reduce_local) return {};
  const auto first = [](int own, int general) { return own != 0 ? own : general; };
  return {
      static_cast<gpucoll_algorithm>(first(settings.algorithm_of[collective], settings.algorithm)),
      static_cast<gpucoll_protocol>(first(settings.protocol_of[collective], settings.protocol))};
}

}  // namespace

bool Rule::covers(gpucoll_collective call, int call_ranks, int call_nodes) const {
  return collective == call && (ranks == 0 || ranks == call_ranks) &&
         (nodes == 0 || nodes == call_nodes);
}

Rules load_rules(const std::string& path) {
  Rules rules;
  read_json_file("tuning", path, kVersion, [&](const Field& file) {
    file.allow({"version", "rules"});
    for (const Field& rule : file.list("rules", kMaxRules)) rules.push_back(read(rule));
  });
  return rules;
}

void save_rules(const Rules& rules, const std::string& path) {
  if (rules.size() > kMaxRules) {
    throw Error(Error::Kind::usage, "{} would have more than {} rules", path, kMaxRules);
  }
  write_json_file("tuning", path, write(rules));
}

uint64_t fingerprint(const Rules& rules) { return std::hash<std::string>{}(write(rules)); }

bool wants_mapping(const gpucoll_settings& settings, gpucoll_collective collective,
                   const Cluster& cluster, uint64_t block_bytes) {
  const bool forced = override_from_parameters(settings, collective).needs_exports();
  return worth_mapping(collective, cluster, forced ? kMiB : block_bytes);
}

bool may_need_exports(const gpucoll_settings& settings, const Rules& rules,
                      const std::optional<Override>& imposed, gpucoll_collective collective,
                      int ranks, uint64_t own_block_bytes) {
  if (imposed) return imposed->needs_exports();
  const Override from_parameters = override_from_parameters(settings, collective);
  if (rules.empty() || from_parameters != Override{}) return from_parameters.needs_exports();
  const uint64_t upper_bytes = is_regular(collective) ? own_block_bytes : Rule::kAnyBytes;
  for (const Rule& rule : rules) {
    if (!rule.covers(collective, ranks, 1) || rule.max_bytes < own_block_bytes ||
        rule.min_bytes > upper_bytes)
      continue;
    if (rule.forced.needs_exports()) return true;
    // A rule that matches whatever the other ranks' blocks are hides all later rules.
    if (rule.min_bytes <= own_block_bytes && upper_bytes <= rule.max_bytes) return false;
  }
  return false;
}

Override find_override(const gpucoll_settings& settings, const Rules& rules,
                       const SelectionKey& selection) {
  Override forced = override_from_parameters(settings, selection.collective);
  if (forced == Override{}) {
    const auto rule = std::ranges::find_if(rules, [&](const Rule& each) {
      return each.covers(selection.collective, selection.ranks(), selection.cluster->nodes()) &&
             each.min_bytes <= selection.largest_block_bytes &&
             selection.largest_block_bytes <= each.max_bytes;
    });
    if (rule != rules.end()) forced = rule->forced;
  }
  if (settings.collnet == GPUCOLL_COLLNET_ON && forced.algorithm == GPUCOLL_ALGORITHM_AUTO) {
    forced.algorithm = GPUCOLL_ALGORITHM_COLLNET_DIRECT;
  } else if (settings.collnet == GPUCOLL_COLLNET_OFF &&
             (forced.names(Algorithm::collnet_direct) || forced.names(Algorithm::collnet_chain))) {
    forced.algorithm = GPUCOLL_ALGORITHM_AUTO;
  }
  return forced;
}

}  // namespace gpucoll
