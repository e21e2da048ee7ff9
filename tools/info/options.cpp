#include "tools/info/options.hpp"

#include "core/tuning/parameters.h"
#include "tools/command_line.hpp"
#include "util/error.hpp"

namespace gpucoll::info {
namespace {

constexpr uint64_t kMaxGib = 16;
constexpr int kMaxNodes = 4096;

/// Adds an option with the same name and values as an MCA parameter.
void add_parameter(CLI::App& app, const char* name, gpucoll_settings& settings) {
  const gpucoll_parameter* parameter = gpucoll_parameter_named(name);
  const auto read = [parameter, &settings](std::string given) {
    if (gpucoll_parameter_read(parameter, given.data(), &settings)) return;
    throw CLI::ValidationError(
        fmt::format("--{}", parameter->name),
        fmt::format("\"{}\" is a bad value. Valid values: {}", given.c_str(), parameter->valid));
  };
  app.add_option_function<std::string>(
      fmt::format("--{}", name), read,
      fmt::format("Like coll_gpucoll_{}: {}", name, parameter->valid));
}

std::string list_algorithms() {
  std::string text = "Algorithms, and the value of --algorithm that selects each:";
  for (const AlgorithmInfo& info : all_algorithms())
    text += fmt::format("\n  {:15} {:15} {}", info.name, kAlgorithmNames[info.own_value],
                        info.description);
  return text;
}

}  // namespace

std::optional<int> parse(int argc, char** argv, Options& options) {
  std::vector<std::string> all(kCollectiveNames.begin(),
                               kCollectiveNames.begin() + coll_reduce_local);
  std::erase(all, "barrier");
  std::vector<std::string> choices = all;
  choices.emplace_back("all");
  std::vector<std::string> names = {"allreduce", "reduce",  "bcast", "reduce_scatter_block",
                                    "allgather", "alltoall"};
  options.settings.p2p_level = GPUCOLL_P2P_SYSTEM;

  CLI::App app("Shows what gpucoll finds on a machine, and what it would do there.");
  app.footer(list_algorithms());
  app.add_option("--topology", options.topology, "Describe the node saved in this file");
  app.add_option("--nodes", options.nodes, "The number of identical nodes in the job")
      ->check(CLI::Range(1, kMaxNodes));
  app.add_option("--ranks-per-node", options.ranks_per_node, "By default, one for each GPU")
      ->check(CLI::Range(1, kMaxRanks));
  app.add_flag("--mps", options.mps, "Assume that the file's GPUs run MPS")->needs("--topology");
  app.add_option("--draw", options.picture,
                 "Draw links, rings and trees in this .dot, .svg, .png or .pdf file");
  app.add_flag("--plans", options.plans,
               "Print each call's route and estimated time. The options below imply this");
  const size_t before_plans = app.get_options().size();
  app.add_option("-c,--collective", names, "Collectives, separated by commas")
      ->delimiter(',')
      ->transform(CLI::IsMember(choices, CLI::ignore_case));
  add_sizes(app, options, kMaxGib);
  for (const char* name : {"algorithm", "protocol", "nvls"})
    add_parameter(app, name, options.settings);
  app.add_option("--tuning-file", options.tuning_file, "Like coll_gpucoll_tuning_file");
  const std::vector<CLI::Option*> others = app.get_options();
  CLI::Option* self_test =
      app.add_option("--self-test", options.self_test,
                     "Under mpirun: check every link, protocol and algorithm, and write a report")
          ->expected(0, 1)
          ->default_str("gpucoll-self-test.txt")
          ->type_name("[FILE]");
  for (CLI::Option* other : std::span(others).subspan(1)) self_test->excludes(other);
  add_version(app, "gpucoll-info");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return exit_status(app, error);
  }
  options.plans =
      options.plans ||
      (options.picture.empty() && app.count("--nodes") + app.count("--ranks-per-node") > 0) ||
      std::ranges::any_of(std::span(others).subspan(before_plans),
                          [](const CLI::Option* option) { return option->count() > 0; });
  for (const std::string& name : std::ranges::count(names, "all") > 0 ? all : names) {
    const auto index = std::ranges::find(kCollectiveNames, name) - kCollectiveNames.begin();
    options.collectives.push_back(static_cast<gpucoll_collective>(index));
  }
  return std::nullopt;
}

}  // namespace gpucoll::info
