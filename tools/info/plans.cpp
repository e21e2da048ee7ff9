// gpucoll-info --plans: asks the cost model for routes, as the ranks of a job would.

#include <utility>

#include "core/tuning/choice.hpp"
#include "core/tuning/cost.hpp"
#include "core/tuning/rules.hpp"
#include "tools/info/commands.hpp"
#include "tools/perf/collectives.hpp"

namespace gpucoll::info {
namespace {

/// Chooses the route from what the ranks would know, and estimates its time at the true size.
void print_row(SelectionKey selection, const Options& options, const Rules& rules, uint64_t bytes,
               double bus_factor) {
  SelectionKey known = selection;
  if (known.spans_nodes() && !is_regular(known.collective))
    known.largest_block_bytes = SelectionKey::kUnknownBytes;
  const Override forced = find_override(options.settings, rules, known);
  known.mappable |= !known.spans_nodes() && forced.needs_exports();
  const Route route = RouteCache().route(known, forced);
  const double microseconds = estimate(route, selection, survey(route, selection));
  fmt::print("{:12} {:14.1f} {:13.2f}  {}\n", bytes, microseconds,
             static_cast<double>(bytes) / microseconds / 1e3 * bus_factor, route.describe());
}

}  // namespace

void print_plans(const Job& job, const Options& options) {
  const Rules rules = options.tuning_file.empty() ? Rules{} : load_rules(options.tuning_file);
  const Cluster& cluster = job.cluster();
  std::printf("# Estimates, not measurements, for %d ranks on %d %s.\n# In a node: %s.\n",
              cluster.ranks(), cluster.nodes(), cluster.nodes() == 1 ? "node" : "nodes",
              job.node_map().describe_links().c_str());
  for (const gpucoll_collective collective : options.collectives) {
    // Sizes are those of gpucoll-perf, on floats.
    const perf::Collective& timed = perf::find_collective(kCollectiveNames[collective]);
    const int blocks = timed.max_blocks(cluster.ranks());
    std::printf("#\n# %s\n#%11s %14s %13s  route\n", kCollectiveNames[collective], "size (B)",
                "estimate (us)", "busbw (GB/s)");
    uint64_t last = 0;
    for (uint64_t bytes = options.min_bytes;; bytes *= options.factor) {
      const uint64_t block = std::max(sizeof(float), round_down(bytes / blocks, sizeof(float)));
      if (std::exchange(last, block) != block) {
        print_row(plain_key(collective, cluster, job.hardware(), block), options, rules,
                  block * blocks, timed.bus_factor(cluster.ranks()));
      }
      if (bytes > options.max_bytes / options.factor) break;
    }
  }
}

}  // namespace gpucoll::info
