// gpucoll-info: shows what gpucoll finds on a machine and what it would do there, and tests it.

#include <iostream>

#include "tools/info/commands.hpp"

namespace gpucoll::info {
namespace {

int run(int argc, char** argv) {
  Options options;
  if (const auto status = parse(argc, argv, options)) return *status;
  if (!options.self_test.empty()) return self_test(options.self_test) ? EXIT_SUCCESS : EXIT_FAILURE;

  const Machine machine =
      options.topology.empty() ? find_machine() : load_machine(options.topology, options.mps);
  if (!options.plans && options.picture.empty()) {
    print_findings(std::cout, machine);
    return EXIT_SUCCESS;
  }
  const int each = options.ranks_per_node > 0 ? options.ranks_per_node
                                              : std::clamp<int>(machine.gpus.size(), 1, kMaxRanks);
  const Job job(machine, options.nodes, each, options.settings);
  if (!options.picture.empty()) draw(machine, job, options.picture);
  if (options.plans) print_plans(job, options);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace gpucoll::info

int main(int argc, char** argv) {
  try {
    return gpucoll::info::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << fmt::format("gpucoll-info: {}\n", error.what());
    return EXIT_FAILURE;
  }
}
