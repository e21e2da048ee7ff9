// The report and the timeline as JSON.

#include "core/report/summary.hpp"
#include "core/tuning/route.hpp"
#include "util/json_file.hpp"

namespace gpucoll {
namespace {

/// MPI lets a name hold any bytes, and may cut it short within a character.
std::string dump_json(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json to_json(std::span<const Straggler> stragglers) {
  constexpr size_t kMaxListed = 16;
  Json list = Json::array();
  for (const Straggler& one : stragglers.first(std::min(stragglers.size(), kMaxListed)))
    list.push_back({{"rank", one.rank}, {"seconds", one.seconds}});
  return list;
}

/// Returns a list of the first and last ranks of each run.
Json runs_of(std::span<const int> ranks) {
  std::vector<std::array<int, 2>> runs;
  for (const int rank : ranks) {
    if (runs.empty() || runs.back()[1] != rank - 1) runs.push_back({rank, rank});
    runs.back()[1] = rank;
  }
  return runs;
}

Json to_json(const ReportRow& row) {
  return {{"communicator", row.name},
          {"size", row.size},
          {"ranks", runs_of(row.ranks)},
          {"call", row.kind.name()},
          {"host_buffers", row.kind.on_host},
          {"calls", row.calls},
          {"bytes", row.bytes},
          {"seconds", row.seconds},
          {"waiting_seconds", row.waiting ? Json(*row.waiting) : Json()},
          {"waiting_is_estimated", row.estimated},
          {"bytes_per_second", row.bandwidth()},
          {"stragglers", to_json(row.stragglers)}};
}

/// Writes one rank's events. A timeline has up to a million, so they do not go through `Json`.
class RankTimeline {
 public:
  RankTimeline(const RankProfile& profile, int64_t origin_ns, std::string& text)
      : profile_(profile), origin_ns_(origin_ns - profile.header.wall_clock_ns), text_(text) {}

  void write() {
    std::vector<std::pair<std::string, std::string>> names;
    for (const CallTotals& totals : profile_.totals) {
      const std::string name = text_in(totals.name);
      names.emplace_back(dump_json(totals.kind.name() + (name.empty() ? "" : " [" + name + "]")),
                         dump_json(name));
    }
    std::vector events = profile_.events;
    std::ranges::stable_sort(events, {}, &TimelineEvent::begun_ns);
    for (const TimelineEvent& event : events) {
      if (event.totals >= names.size()) continue;
      const CallTotals& totals = profile_.totals[event.totals];
      const int track = track_for(event, totals.kind.form == GPUCOLL_ON_STREAM);
      const std::string path = event.has_route ? Route{event.algorithm, event.protocol}.name()
                               : event.staged  ? "staged"
                                               : "stock";
      add_slice(
          track, names[event.totals].first, event.begun_ns, event.ns,
          fmt::format(R"("communicator":{},"ranks":{},"calls":{},"bytes":{},"path":"{}")",
                      names[event.totals].second, totals.ranks, event.calls, event.bytes, path));
      if (event.wait_ns > 0)
        add_slice(track, R"("waiting for other ranks")", event.wait_begun_ns, event.wait_ns, "");
    }
  }

 private:
  struct Track {
    bool on_stream;
    int64_t end_ns;
  };

  void name_track(int id, bool on_stream) {
    const uint64_t dropped = profile_.header.events - profile_.events.size();
    const std::string name = fmt::format(
        "rank {} on {}{}: {} calls", profile_.rank, text_in(profile_.header.host),
        dropped > 0 ? fmt::format(", after {} calls", dropped) : "", on_stream ? "stream" : "MPI");
    fmt::format_to(std::back_inserter(text_),
                   ",\n"
                   R"({{"ph":"M","name":"thread_name","pid":1,"tid":{},"args":{{"name":{}}}}})",
                   id, dump_json(name));
  }

  /// The slices of a track must not overlap, so calls that run side by side get several tracks.
  int track_for(const TimelineEvent& event, bool on_stream) {
    // Perfetto sorts the tracks by their ids, and gives ids 0 and 1 meanings of their own.
    constexpr int kIdsPerRank = 1000;
    constexpr int kFirstId = 100;
    constexpr int kMaxTracks = kIdsPerRank - kFirstId;
    const auto is_free = [&](const Track& track) {
      return track.on_stream == on_stream && track.end_ns <= event.begun_ns;
    };
    const int index =
        std::min<int>(std::ranges::find_if(tracks_, is_free) - tracks_.begin(), kMaxTracks - 1);
    const int id = profile_.rank * kIdsPerRank + kFirstId + index;
    if (index == std::ssize(tracks_)) {
      tracks_.push_back({on_stream, 0});
      name_track(id, on_stream);
    }
    tracks_[index].end_ns = event.begun_ns + static_cast<int64_t>(event.ns);
    return id;
  }

  void add_slice(int track, std::string_view name, int64_t begun_ns, uint64_t ns,
                 std::string_view args) {
    fmt::format_to(
        std::back_inserter(text_),
        ",\n"
        R"({{"ph":"X","name":{},"pid":1,"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{{}}}}})",
        name, track, static_cast<double>(begun_ns - origin_ns_) / 1000,
        static_cast<double>(ns) / 1000, args);
  }

  const RankProfile& profile_;
  const int64_t origin_ns_;
  std::string& text_;
  std::vector<Track> tracks_;
};

}  // namespace

std::string report_as_json(const JobSummary& summary) {
  Json report = {{"version", 1},
                 {"state", summary.state},
                 {"seconds", summary.seconds},
                 {"size", summary.size},
                 {"missing_ranks", runs_of(summary.missing)},
                 {"uncounted_calls", summary.uncounted},
                 {"stragglers", to_json(summary.stragglers)}};
  for (const char* list : {"rows", "slower_paths", "ranks"}) report[list] = Json::array();
  for (const ReportRow& row : summary.rows) report["rows"].push_back(to_json(row));
  for (const auto& [explanation, ranks, calls, rows] : summary.detours) {
    report["slower_paths"].push_back({{"id", explanation.id},
                                      {"effect", explanation.effect},
                                      {"cause", explanation.cause},
                                      {"remedy", explanation.remedy},
                                      {"ranks", runs_of(ranks)},
                                      {"calls", calls},
                                      {"rows", rows}});
  }
  for (const auto& [rank, host, seconds, waiting] : summary.ranks) {
    report["ranks"].push_back(
        {{"rank", rank}, {"host", host}, {"seconds", seconds}, {"waiting_seconds", waiting}});
  }
  return dump_json(report, 1);
}

std::string timeline_as_json(std::span<const RankProfile> profiles) {
  int64_t origin_ns = INT64_MAX;
  for (const RankProfile& profile : profiles)
    origin_ns = std::min(origin_ns, profile.header.opened_ns + profile.header.wall_clock_ns);
  // Perfetto would sort processes by how busy they are, so the ranks are threads of one process.
  std::string text =
      R"({"traceEvents":[{"ph":"M","name":"process_name","pid":1,"args":{"name":"gpucoll"}})";
  for (const RankProfile& profile : profiles) RankTimeline(profile, origin_ns, text).write();
  return text + "]}";
}

}  // namespace gpucoll
