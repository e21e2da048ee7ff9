#include "tools/perf/report.hpp"

#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <utility>

namespace gpucoll::perf {

Report::Report(const Options& options, const std::string& library, const gpu::Inventory& node,
               int ranks)
    : file_(options.json) {
  const char* datatype = kElementNames.at(static_cast<int>(options.element));
  const char* op = kOperatorNames.at(static_cast<int>(options.op));
  const char* form = kFormNames.at(static_cast<int>(options.form));
  json_ = {{"library", library},
           {"ranks", ranks},
           {"memory", node.memory},
           {"gpus", node.gpus},
           {"multiprocessors", node.multiprocessors},
           {"mps", node.mps},
           {"datatype", datatype},
           {"op", op},
           {"form", form},
           {"allocator", kAllocatorNames.at(static_cast<int>(options.allocator))},
           {"offset", options.offset},
           {"fresh_buffers", options.fresh_buffers},
           {"fresh_comm", options.fresh_comm},
           {"own_kernel", options.own_kernel},
           {"host_work_us", options.host_work_us},
           {"window", options.window},
           {"finished", nlohmann::ordered_json::array()},
           {"results", nlohmann::ordered_json::array()}};
  save();
  std::printf("# %s, %d ranks, %s, %s %s, %s\n", library.c_str(), ranks, node.memory.c_str(),
              datatype, op, form);
  std::printf("# Time is the slowest rank's, and the median of up to %d %s.\n", options.iterations,
              options.on_stream() ? "batches, for each call" : "calls");
}

void Report::add_empty_launch(double seconds) {
  std::printf("# An empty kernel takes %.2f us in the same loop.\n", seconds * 1e6);
  json_["empty_launch_us"] = seconds * 1e6;
}

void Report::add(const Row& row) {
  if (!std::exchange(in_table_, true)) {
    std::printf("#\n# %s\n#%11s %12s %11s %13s %13s %8s%s\n", row.collective.c_str(), "size (B)",
                "count", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "#wrong",
                row.overlap ? "  overlap (%)" : "");
  }
  const double bandwidth = static_cast<double>(row.bytes) / row.seconds / 1e9;
  std::printf("%12" PRIu64 " %12d %11.2f %13.2f %13.2f %8" PRIu64, row.bytes, row.count,
              row.seconds * 1e6, bandwidth, bandwidth * row.bus_factor, row.wrong);
  if (row.overlap) std::printf(" %12.1f", *row.overlap * 100);
  std::printf("\n");
  std::fflush(stdout);

  json_["results"].push_back({{"collective", row.collective},
                              {"bytes", row.bytes},
                              {"count", row.count},
                              {"calls", row.calls},
                              {"time_us", row.seconds * 1e6},
                              {"algbw_gb_s", bandwidth},
                              {"busbw_gb_s", bandwidth * row.bus_factor},
                              {"wrong", row.wrong}});
  if (row.overlap) json_["results"].back()["overlap"] = *row.overlap;
  save();
}

void Report::finish(const std::string& collective) {
  in_table_ = false;
  json_["finished"].push_back(collective);
  save();
}

void Report::save() const {
  if (file_.empty()) return;
  std::ofstream file(file_);
  file << json_.dump(2) << std::endl;
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot write " + file_);
}

}  // namespace gpucoll::perf
