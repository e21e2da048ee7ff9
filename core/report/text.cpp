// The report as lines for people.

#include <map>
#include <set>

#include "core/report/summary.hpp"
#include "util/rank_list.hpp"

namespace gpucoll {
namespace {

constexpr size_t kMaxRows = 16;

std::string in_units(double value, std::span<const char* const> units) {
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= 1000;
  return fmt::format("{:.{}f} {}", value, value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2, units[unit]);
}

std::string as_time(double seconds) { return in_units(seconds * 1e6, std::array{"us", "ms", "s"}); }

std::string as_bytes_text(double bytes) {
  return bytes < 999.5 ? fmt::format("{:.0f} B", bytes)
                       : in_units(bytes / 1000, std::array{"kB", "MB", "GB", "TB", "PB"});
}

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter == '\x7f'; }, '?');
  return text;
}

std::string communicator_of(const ReportRow& row, int job_size) {
  const std::string name = row.name.empty() ? "" : fmt::format("[{}]", printable(row.name));
  if (row.communicators > 1)
    return fmt::format("{} x {} ranks {}", row.communicators, row.size, name);
  if (row.size == job_size) return name.empty() ? "all ranks" : name;
  return describe_ranks(row.ranks) + (name.empty() ? "" : ' ' + name);
}

std::string call_of(const ReportRow& row) {
  return row.kind.name() + (row.kind.on_host ? " (host)" : "");
}

std::string describe_stragglers(std::span<const Straggler> stragglers) {
  std::set<int> ranks;
  for (const Straggler& straggler : stragglers) ranks.insert(straggler.rank);
  return describe_ranks(std::vector(ranks.begin(), ranks.end()));
}

std::string awaited_in(const ReportRow& row) {
  if (!row.stragglers.empty()) return describe_stragglers(row.stragglers);
  if (row.waiting.value_or(0) < std::max(row.seconds / 4, 1e-3)) return "-";
  return std::ssize(row.ranks) < row.size * row.communicators ? "other ranks" : "ranks in turn";
}

/// If the rows are too many, those of communicators with one name and size become one.
std::vector<ReportRow> fold_rows(const std::vector<ReportRow>& rows) {
  if (rows.size() <= kMaxRows) return rows;
  std::vector<ReportRow> folded;
  std::map<std::tuple<std::string, int, std::string>, size_t> places;
  for (const ReportRow& row : rows) {
    const auto [place, is_new] =
        places.try_emplace({row.name, row.size, call_of(row)}, folded.size());
    is_new ? folded.push_back(row) : folded[place->second].include(row);
  }
  std::ranges::stable_sort(folded, std::greater(), &ReportRow::seconds);
  return folded;
}

void add_headline(const JobSummary& summary, std::vector<std::string>& lines) {
  std::set<std::string> hosts;
  double seconds = 0;
  double waiting = 0;
  for (const JobSummary::Rank& rank : summary.ranks) {
    hosts.insert(rank.host);
    seconds += rank.seconds / static_cast<double>(summary.ranks.size());
    waiting += rank.waiting / static_cast<double>(summary.ranks.size());
  }
  lines.push_back(fmt::format(
      "report of {} rank{} on {} host{}, {} after {}", summary.size, summary.size == 1 ? "" : "s",
      hosts.size(), hosts.size() == 1 ? "" : "s", summary.state, as_time(summary.seconds)));
  if (!summary.missing.empty()) {
    lines.push_back(fmt::format("  It leaves out {} (gone, unreachable, or with reporting off).",
                                describe_ranks(summary.missing)));
  }
  lines.push_back(fmt::format("  A rank's calls took {} on average, with {} of waiting for others.",
                              as_time(seconds), as_time(waiting)));
  if (summary.stragglers.empty()) return;
  const Straggler& latest = summary.stragglers[0];
  const auto rank = std::ranges::find(summary.ranks, latest.rank, &JobSummary::Rank::rank);
  lines.push_back(fmt::format("  Straggler: rank {} on {} kept others waiting for {}.", latest.rank,
                              printable(rank->host), as_time(latest.seconds)));
  if (summary.stragglers.size() == 1) return;
  lines.back() +=
      fmt::format(" Also late: {}.", describe_stragglers(std::span(summary.stragglers).subspan(1)));
}

void add_table(const JobSummary& summary, std::vector<std::string>& lines) {
  const std::vector rows = fold_rows(summary.rows);
  if (rows.empty()) return;
  std::vector<std::array<std::string, 8>> cells = {
      {"communicator", "call", "calls", "bytes", "time", "waiting", "bandwidth", "waiting for"}};
  for (const ReportRow& row : std::span(rows).first(std::min(rows.size(), kMaxRows))) {
    cells.push_back({communicator_of(row, summary.size), call_of(row),
                     fmt::format("{:.0f}", row.calls), as_bytes_text(row.bytes),
                     as_time(row.seconds),
                     row.waiting ? (row.estimated ? "~" : "") + as_time(*row.waiting) : "-",
                     row.bytes > 0 ? as_bytes_text(row.bandwidth()) + "/s" : "-", awaited_in(row)});
  }
  std::array<size_t, 8> widths{};
  for (const auto& row : cells) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : cells) {
    std::string& line =
        lines.emplace_back(fmt::format("  {:{}}  {:{}}", row[0], widths[0], row[1], widths[1]));
    for (size_t i = 2; i + 1 < row.size(); ++i) line += fmt::format("  {:>{}}", row[i], widths[i]);
    line += "  " + row.back();
  }
  if (rows.size() > kMaxRows) {
    lines.push_back(fmt::format("  {} rows with less time are only in coll_gpucoll_stats_file.",
                                rows.size() - kMaxRows));
  }
}

void add_detour(const JobSummary& summary, const Detour& detour, std::vector<std::string>& lines) {
  const ReportRow& row = summary.rows[detour.rows[0]];
  lines.push_back(fmt::format(
      "  Slower path, {}: {} call{} of {}, in {} on {}{}.", detour.explanation.effect, detour.calls,
      detour.calls == 1 ? "" : "s", describe_ranks(detour.ranks), call_of(row),
      communicator_of(row, summary.size), detour.rows.size() > 1 ? " and elsewhere" : ""));
  lines.push_back(fmt::format("    Cause: {}", detour.explanation.cause));
  lines.push_back(fmt::format("    Remedy: {}", detour.explanation.remedy));
}

}  // namespace

std::vector<std::string> report_as_text(const JobSummary& summary) {
  std::vector<std::string> lines;
  add_headline(summary, lines);
  add_table(summary, lines);
  if (summary.uncounted > 0) {
    lines.push_back(fmt::format("  {} calls are left out, since a rank counts only {} rows.",
                                summary.uncounted, ProfileTable::kTotals));
  }
  for (const Detour& detour : summary.detours) add_detour(summary, detour, lines);
  return lines;
}

}  // namespace gpucoll
