// Turns the ranks' profiles into the report of a job. All of these are pure functions.
#pragma once

#include "core/control/profile_table.hpp"

namespace gpucoll {

/// A copy of one rank's `ProfileTable`.
struct RankProfile {
  int rank;
  ProfileTable::Header header;
  std::vector<CallTotals> totals;
  std::vector<TimelineEvent> events;
};

/// A rank that others have waited for.
struct Straggler {
  int rank;
  double seconds;
};

/// One kind of call on one communicator, or on several that are alike. Each count and time is the
/// mean of the ranks that have made such calls.
struct ReportRow {
  /// Adds the ranks of a row for another communicator.
  void include(const ReportRow& other);
  /// Returns the bytes for each second that was not spent waiting.
  [[nodiscard]] double bandwidth() const;

  std::string name;  ///< The application's name for the communicator, if it has one.
  int size = 0;
  int communicators = 1;
  std::vector<int> ranks{};  ///< These ascend. All ranks in a summary are those of the job.
  CallKind kind{};
  double calls = 0;
  double bytes = 0;
  double seconds = 0;
  std::optional<double> waiting{};
  bool estimated = false;
  std::vector<Straggler> stragglers{};  ///< The latest comes first.
};

/// A slower path, with all the calls that have taken it.
struct Detour {
  struct Explanation {
    const char* id;
    const char* effect;
    const char* cause;
    const char* remedy;
  };

  Explanation explanation;
  std::vector<int> ranks{};
  uint64_t calls = 0;          ///< The most that one rank has made.
  std::vector<size_t> rows{};  ///< Indices in `JobSummary::rows`, which ascend.
};

struct JobSummary {
  struct Rank {
    int rank;
    std::string host;
    double seconds = 0;  ///< in all calls
    double waiting = 0;
  };

  int size = 0;
  double seconds = 0;  ///< since the first rank has started
  const char* state = "";
  std::vector<Rank> ranks{};   ///< These ascend.
  std::vector<int> missing{};  ///< The ranks that have no profile.
  uint64_t uncounted = 0;
  std::vector<Straggler> stragglers{};
  std::vector<ReportRow> rows{};  ///< The row with the most time comes first.
  std::vector<Detour> detours{};
};

/// The profiles must ascend by rank. `now_ns` is the time of day.
JobSummary summarize(std::span<const RankProfile> profiles, int job_size, int64_t now_ns);

/// Returns lines for people. Their number does not depend on the size of the job.
std::vector<std::string> report_as_text(const JobSummary& summary);
std::string report_as_json(const JobSummary& summary);
/// Returns the events in the Trace Event Format, which Perfetto opens.
std::string timeline_as_json(std::span<const RankProfile> profiles);

/// Returns the text in an array that may lack a terminating zero.
template <size_t kSize>
std::string text_in(const char (&array)[kSize]) {
  return {array, strnlen(array, kSize)};
}

}  // namespace gpucoll
