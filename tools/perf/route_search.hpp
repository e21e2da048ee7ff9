// Finds the fastest route for one collective by timing the candidates, at increasing sizes.
#pragma once

#include "core/api/tool_hooks.hpp"
#include "tools/perf/workload.hpp"

namespace gpucoll::perf {

struct Trial {
  Candidate candidate;
  double microseconds = 0;  ///< measured
};

struct Result {
  SelectionKey selection;
  std::vector<Trial> trials;  ///< the finalists come first, sorted by time
  Trial automatic;            ///< the cost model's choice
  Trial kept;                 ///< the fastest route, or the previous size's if that is within 2%
  uint64_t wrong;
};

class RouteSearch {
 public:
  RouteSearch(const ToolHooks& hooks, const Collective& collective, const Options& options)
      : hooks_(hooks), collective_(collective), options_(options) {}

  /// Throws if the call does not run on kernels.
  Result run(Workload& workload);

 private:
  void switch_to(const Trial& trial, const std::function<void()>& call) const;
  void screen(std::vector<Trial>& trials, const std::function<void()>& call);
  void run_final(std::span<Trial> finalists, const std::function<void()>& call) const;

  const ToolHooks& hooks_;
  const Collective& collective_;
  const Options& options_;
  std::vector<Override> hopeless_;
  std::optional<Method> last_kept_;
};

}  // namespace gpucoll::perf
