// gpucoll-perf's table and JSON file. Both are written row by row, so a crash loses no result.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "tools/perf/gpu.hpp"
#include "tools/perf/options.hpp"

namespace gpucoll::perf {

struct Row {
  std::string collective;
  uint64_t bytes;
  int count;
  double seconds;
  int calls;
  double bus_factor;
  uint64_t wrong;
  std::optional<double> overlap;  ///< from zero to one
};

class Report {
 public:
  Report(const Options& options, const std::string& library, const gpu::Inventory& node, int ranks);

  void add_empty_launch(double seconds);
  void add(const Row& row);
  /// Marks the end of a collective's rows.
  void finish(const std::string& collective);

 private:
  void save() const;

  std::string file_;
  nlohmann::ordered_json json_;
  bool in_table_ = false;
};

}  // namespace gpucoll::perf
