// gpucoll-perf's command line.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/perf/memory.hpp"

namespace gpucoll::perf {

enum class Element { int32, int64, float32, float64, half, bfloat16 };
enum class Operator { sum, min, max };
/// The first three values match those of `Form`.
enum class Style { blocking, nonblocking, persistent, stream, graph };

inline constexpr std::array kElementBytes = {4, 8, 4, 8, 2, 2};

// The names that the command line and the report use.
inline constexpr std::array kElementNames = {"int32",  "int64", "float",
                                             "double", "half",  "bfloat16"};
inline constexpr std::array kOperatorNames = {"sum", "min", "max"};
inline constexpr std::array kFormNames = {"blocking", "nonblocking", "persistent", "stream",
                                          "graph"};

struct Options {
  std::vector<std::string> collectives{"allreduce"};
  uint64_t min_bytes = 8;
  uint64_t max_bytes = uint64_t{32} << 20;
  int factor = 2;
  int iterations = 50;
  int warmup = 5;
  double seconds = 1;
  double host_work_us = 0;
  int root = 0;
  int offset = 0;
  Element element = Element::float32;
  Operator op = Operator::sum;
  Style form = Style::blocking;
  Allocator allocator = Allocator::malloc;
  bool host = false;
  bool overlap = false;
  bool window = false;
  bool fresh_buffers = false;
  bool fresh_comm = false;
  bool own_kernel = false;
  bool list = false;
  std::string nccl;
  std::string json;
  std::string tune;  ///< the tuning file to write
  /// If this is set, it takes the place of `allocator`.
  std::function<std::shared_ptr<void>(size_t bytes)> allocate;

  [[nodiscard]] bool on_stream() const { return form >= Style::stream; }
  [[nodiscard]] bool short_floats() const { return element >= Element::half; }
  [[nodiscard]] int element_bytes() const { return kElementBytes.at(static_cast<int>(element)); }
};

/// Returns an exit status if the program must stop.
std::optional<int> parse(int argc, char** argv, Options& options);

}  // namespace gpucoll::perf
