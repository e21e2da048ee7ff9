// gpucoll-info's command line.
#pragma once

#include <string>
#include <vector>

#include "core/tuning/override.hpp"

namespace gpucoll::info {

struct Options {
  std::string topology;
  int nodes = 1;
  int ranks_per_node = 0;  ///< zero for one on each GPU
  bool mps = false;

  bool plans = false;
  std::vector<gpucoll_collective> collectives;
  uint64_t min_bytes = 8;
  uint64_t max_bytes = 1024 * kMiB;
  int factor = 8;
  std::string tuning_file;
  gpucoll_settings settings{};

  std::string picture;
  std::string self_test;  ///< the report to write
};

/// Returns an exit status if the program must stop.
std::optional<int> parse(int argc, char** argv, Options& options);

}  // namespace gpucoll::info
