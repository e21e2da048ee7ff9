#include "tools/perf/tune.hpp"

#include <cinttypes>
#include <cmath>
#include <filesystem>

#include "core/api/tool_hooks.hpp"
#include "tools/perf/gpu.hpp"
#include "tools/perf/workload.hpp"
#include "util/json_file.hpp"

namespace gpucoll::perf {
namespace {

constexpr double kMicro = 1e6;
constexpr ptrdiff_t kFinalists = 4;
/// A route whose estimate is this many times that of the model's choice is not even timed.
constexpr double kHopelessEstimate = 20;

struct Trial {
  Candidate candidate;
  double microseconds = 0;  ///< measured
};

const Route& route_of(const Trial& trial) { return trial.candidate.route; }

struct Result {
  SelectionKey selection;
  std::vector<Trial> trials;  ///< the finalists come first, sorted by time
  Trial automatic;            ///< the cost model's choice
  Trial kept;                 ///< the fastest route, or the previous size's if that is within 2%
  uint64_t wrong;
};

/// Finds the fastest route for one collective by timing the candidates, at increasing sizes.
class RouteSearch {
 public:
  RouteSearch(const ToolHooks& hooks, const Collective& collective, const Options& options)
      : hooks_(hooks), collective_(collective), options_(options) {}

  /// Throws if the call does not run on kernels.
  Result run(Workload& workload) {
    const auto call = [&] { workload.call(); };
    // Warm up first: buffers are exported for zero-copy only after they have been used a few times.
    hooks_.force({});
    time_calls(call, std::max(options_.warmup, 4), INFINITY);
    const std::optional seen = hooks_.watch(call);
    if (!seen) {
      throw Error(
          Error::Kind::usage,
          "{} does not run on kernels here, so there is nothing to tune. Without a GPU, give "
          "mpirun --mca coll_gpucoll_backend cpu.",
          collective_.name);
    }
    const SelectionKey& selection = seen->last_key;
    const Candidate automatic =
        estimate_method(choose(RouteCache::typical_of(selection), {}).method, selection);
    const Candidate last = last_kept_ && lay_out(*last_kept_, selection)
                               ? estimate_method(*last_kept_, selection)
                               : automatic;

    std::vector<Trial> trials;
    std::vector<Candidate> candidates = list_candidates(selection);
    candidates.insert(candidates.begin(), {last, automatic});
    for (const Candidate& candidate : candidates) {
      if (std::ranges::count(trials, candidate.route, route_of) > 0) continue;
      const bool seeded = candidate.route == last.route || candidate.route == automatic.route;
      const bool hopeless = candidate.microseconds > kHopelessEstimate * automatic.microseconds ||
                            std::ranges::count(hopeless_, override_for(candidate.method)) > 0;
      if (seeded || !hopeless) trials.push_back({candidate});
    }
    const ptrdiff_t seeded = last.route == automatic.route ? 1 : 2;
    screen(trials, call);
    std::ranges::stable_sort(trials.begin() + seeded, trials.end(), {}, &Trial::microseconds);
    run_final(std::span(trials).first(std::min(std::ssize(trials), seeded + kFinalists)), call);

    const auto find = [&](const Candidate& candidate) {
      return *std::ranges::find(trials, candidate.route, route_of);
    };
    const Trial kept =
        find(last).microseconds <= 1.02 * trials[0].microseconds ? find(last) : trials[0];
    last_kept_ = kept.candidate.method;
    hooks_.force(override_for(kept.candidate.method));
    workload.poison();
    call();
    hooks_.force({});
    return {selection, trials, find(automatic), kept, workload.count_wrong()};
  }

 private:
  /// Drains the default stream first, so that the previous route's work cannot affect the timing.
  void switch_to(const Trial& trial, const std::function<void()>& call) const {
    if (!options_.host) gpu::synchronize(nullptr);
    hooks_.force(override_for(trial.candidate.method));
    call();
  }

  /// Times each trial briefly. A route that lacks bandwidth is dropped for all larger sizes.
  void screen(std::vector<Trial>& trials, const std::function<void()>& call) {
    constexpr int kCalls = 12;
    constexpr double kSeconds = 1e-3;
    for (Trial& trial : trials) {
      switch_to(trial, call);
      trial.microseconds = kMicro * median(time_calls(call, kCalls, kSeconds));
    }
    const double best = std::ranges::min(trials, {}, &Trial::microseconds).microseconds;
    for (const Trial& trial : trials) {
      if (trial.microseconds > std::max(3 * best, kMicro * kSeconds))
        hopeless_.push_back(override_for(trial.candidate.method));
    }
  }

  /// The finalists are timed in turns, so that a drift in the machine's speed affects all equally.
  void run_final(std::span<Trial> finalists, const std::function<void()>& call) const {
    constexpr int kRounds = 5;
    std::vector<std::vector<double>> times(finalists.size());
    for (int round = 0; round < kRounds; ++round) {
      for (size_t i = 0; i < finalists.size(); ++i) {
        switch_to(finalists[i], call);
        std::ranges::copy(
            time_calls(call, ceil_div(options_.iterations, kRounds), options_.seconds / kRounds),
            std::back_inserter(times[i]));
      }
    }
    for (size_t i = 0; i < finalists.size(); ++i) {
      std::ranges::sort(times[i]);
      finalists[i].microseconds = kMicro * median(times[i]);
    }
    std::ranges::stable_sort(finalists, {}, &Trial::microseconds);
  }

  const ToolHooks& hooks_;
  const Collective& collective_;
  const Options& options_;
  std::vector<Override> hopeless_;
  std::optional<Method> last_kept_;
};

/// The tuning file. Its existing rules are kept, unless new measurements cover them.
class TuningFile {
 public:
  /// Throws at once, before anything is measured, if the file cannot be read or written.
  explicit TuningFile(std::string path) : path_(std::move(path)) {
    if (std::filesystem::exists(path_)) {
      earlier_ = load_rules(path_);
      // Saving drops the file's comments, so keep a backup.
      std::filesystem::copy_file(path_, path_ + ".old",
                                 std::filesystem::copy_options::overwrite_existing);
    }
    save();
  }

  /// The rule for a size also covers the sizes between it and the previous measured size.
  void add(const Result& result) {
    const SelectionKey& selection = result.selection;
    const uint64_t bytes = selection.largest_block_bytes;
    Rule rule{selection.collective,
              selection.ranks(),
              selection.cluster->nodes(),
              bytes,
              bytes,
              override_for(result.kept.candidate.method)};
    if (!rules_.empty() && rules_.back().collective == rule.collective) {
      rule.min_bytes = std::min(bytes, rules_.back().max_bytes + 1);
      if (rules_.back().forced == rule.forced) {
        rule.min_bytes = rules_.back().min_bytes;
        rules_.pop_back();
      }
    }
    rules_.push_back(rule);
  }

  void save() const {
    Rules all = rules_;
    std::ranges::copy_if(earlier_, std::back_inserter(all), [&](const Rule& rule) {
      const auto covered = [&](uint64_t bytes) {
        return std::ranges::any_of(rules_, [&](const Rule& fresh) {
          return fresh.collective == rule.collective && fresh.ranks == rule.ranks &&
                 fresh.nodes == rule.nodes && fresh.min_bytes <= bytes && bytes <= fresh.max_bytes;
        });
      };
      return !covered(rule.min_bytes) || !covered(rule.max_bytes);
    });
    save_rules(all, path_);
  }

 private:
  std::string path_;
  Rules earlier_;
  Rules rules_;
};

/// Prints a line for each finished size, and a summary of the cost model's accuracy.
class Progress {
 public:
  explicit Progress(const Options& options) : options_(options) {
    std::printf(
        "# Times are in us. The model's choice, as estimated and as measured; then the "
        "quickest.\n");
  }

  void begin(const std::string& collective) {
    std::printf("#\n# %s (%d of %zu)\n#%11s %7s %10s %10s %10s  %s\n", collective.c_str(), ++begun_,
                options_.collectives.size(), "size (B)", "routes", "estimated", "measured",
                "quickest", "by");
  }

  void add(uint64_t bytes, const Result& result) {
    const Trial& automatic = result.automatic;
    const Trial& best = result.trials[0];
    std::printf("%12" PRIu64 " %7zu %10.1f %10.1f %10.1f  %s\n", bytes, result.trials.size(),
                automatic.candidate.microseconds, automatic.microseconds, best.microseconds,
                best.candidate.route.describe().c_str());
    std::fflush(stdout);
    losses_.push_back(automatic.microseconds / best.microseconds - 1);
    errors_.push_back(std::abs(automatic.candidate.microseconds / automatic.microseconds - 1));

    Json& row =
        rows_.emplace_back(Json{{"collective", kCollectiveNames[result.selection.collective]},
                                {"ranks", result.selection.ranks()},
                                {"bytes", bytes},
                                {"block_bytes", result.selection.largest_block_bytes},
                                {"automatic", describe(automatic)}});
    for (const Trial& trial : result.trials) row["trials"].push_back(describe(trial));
  }

  void save() const {
    if (!options_.json.empty())
      write_json_file("results", options_.json, Json{{"results", rows_}}.dump(1));
  }

  void sum_up() const {
    const auto within = [](const std::vector<double>& shares, double limit) {
      return std::ranges::count_if(shares, [&](double share) { return share <= limit; });
    };
    if (losses_.empty()) return;
    std::printf(
        "#\n# Of %zu sizes, the model's choice is within 10%% of the quickest at %td, and at most "
        "%.0f%% slower.\n",
        losses_.size(), within(losses_, 0.10), 100 * std::ranges::max(losses_));
    std::printf("# Its estimate is within 25%% at %td, and at most %.0f%% off.\n",
                within(errors_, 0.25), 100 * std::ranges::max(errors_));
    std::printf("# To use the quickest: mpirun --mca coll_gpucoll_tuning_file %s\n",
                options_.tune.c_str());
  }

 private:
  static Json describe(const Trial& trial) {
    const Override forced = override_for(trial.candidate.method);
    return {{"route", trial.candidate.route.describe()},
            {"algorithm", kAlgorithmNames[forced.algorithm]},
            {"protocol", kProtocolNames[forced.protocol]},
            {"channels", forced.max_channels},
            {"chunk_bytes", forced.max_chunk_bytes},
            {"estimate_us", trial.candidate.microseconds},
            {"time_us", trial.microseconds}};
  }

  const Options& options_;
  int begun_ = 0;
  std::vector<double> losses_;
  std::vector<double> errors_;
  Json rows_ = Json::array();
};

}  // namespace

bool tune(const Options& options) {
  const ToolHooks hooks;
  std::optional<TuningFile> file;
  std::optional<Progress> progress;
  if (hooks.process().job.rank == 0) {
    file.emplace(options.tune);
    progress.emplace(options);
  }
  bool right = true;
  for (const std::string& name : options.collectives) {
    const Collective& collective = find_collective(name);
    if (progress) progress->begin(name);
    RouteSearch search(hooks, collective, options);
    for_each_size(collective, options, [&](Workload& workload) {
      const Result result = search.run(workload);
      right = right && result.wrong == 0;
      if (progress) progress->add(workload.bytes(), result);
      if (file) file->add(result);
    });
    if (!right) return false;
    if (file) file->save();
    if (progress) progress->save();
  }
  if (progress) progress->sum_up();
  return true;
}

}  // namespace gpucoll::perf
