#include "tools/perf/route_search.hpp"

#include <cmath>

#include "tools/perf/gpu.hpp"
#include "tools/perf/timing.hpp"

namespace gpucoll::perf {
namespace {

constexpr double kMicro = 1e6;
constexpr ptrdiff_t kFinalists = 4;
/// A route whose estimate is this many times that of the model's choice is not even timed.
constexpr double kHopelessEstimate = 20;

const Route& route_of(const Trial& trial) { return trial.candidate.route; }

}  // namespace

Result RouteSearch::run(Workload& workload) {
  const auto call = [&] { collective_.call(workload.arguments(), Form::blocking, nullptr); };
  // Warm up first: buffers are exported for zero-copy only after they have been used a few times.
  hooks_.force({});
  time_calls(call, std::max(options_.warmup, 4), INFINITY);
  const std::optional seen = hooks_.watch(call);
  if (!seen) {
    throw Error(Error::Kind::usage,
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

/// Drains the default stream first, so that the previous route's work cannot affect the timing.
void RouteSearch::switch_to(const Trial& trial, const std::function<void()>& call) const {
  if (!options_.host) gpu::synchronize(nullptr);
  hooks_.force(override_for(trial.candidate.method));
  call();
}

/// Times each trial briefly. A route that lacks bandwidth is dropped for all larger sizes.
void RouteSearch::screen(std::vector<Trial>& trials, const std::function<void()>& call) {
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
void RouteSearch::run_final(std::span<Trial> finalists, const std::function<void()>& call) const {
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

}  // namespace gpucoll::perf
