// The parts of the command line that gpucoll-info and gpucoll-perf share.
#pragma once

#include <CLI/CLI.hpp>

#include "include/gpucoll.h"
#include "tools/job.hpp"

namespace gpucoll {

inline void add_version(CLI::App& app, const std::string& tool) {
  app.set_version_flag("--version", tool + " " GPUCOLL_VERSION_STRING,
                       "Print the version and exit");
}

inline void add_size(CLI::App& app, const std::string& name, uint64_t& bytes, uint64_t limit,
                     const std::string& help) {
  app.add_option(name, bytes, help)
      ->check(CLI::Range(uint64_t{1}, limit))
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("SIZE");
}

/// Adds -b, -e and -f, which set the members `min_bytes`, `max_bytes` and `factor` of `options`.
template <class Options>
void add_sizes(CLI::App& app, Options& options, uint64_t max_gib) {
  add_size(app, "-b,--minbytes", options.min_bytes, max_gib << 30,
           "First size of a rank's larger buffer, e.g. 64K");
  add_size(app, "-e,--maxbytes", options.max_bytes, max_gib << 30,
           "Last size, up to " + std::to_string(max_gib) + 'G');
  app.add_option("-f,--stepfactor", options.factor, "Factor between sizes")
      ->check(CLI::Range(2, 1 << 30));
  app.callback([&] {
    if (options.min_bytes > options.max_bytes) throw CLI::ValidationError("-b is larger than -e");
  });
}

/// Prints the help or the error on one rank of each node, and returns the exit status. Only a rank
/// that prints an error fails, or mpirun might end the job before the error is printed.
inline int exit_status(const CLI::App& app, const CLI::ParseError& error) {
  return rank_on_node() == 0 ? app.exit(error) : EXIT_SUCCESS;
}

}  // namespace gpucoll
