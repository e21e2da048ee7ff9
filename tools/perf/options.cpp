#include "tools/perf/options.hpp"

#include "tools/command_line.hpp"
#include "tools/perf/streams.hpp"

namespace gpucoll::perf {
namespace {

/// MPI's counts and displacements are `int`s.
constexpr uint64_t kMaxGib = 1;

template <class T>
void add_choice(CLI::App& app, const std::string& name, T& value, const std::string& help,
                std::span<const char* const> names) {
  const std::vector<std::string> choices(names.begin(), names.end());
  const auto store = [&value, choices](const std::string& given) {
    value = static_cast<T>(std::ranges::find(choices, given) - choices.begin());
  };
  app.add_option_function<std::string>(name, store, help)
      ->transform(CLI::IsMember(choices, CLI::ignore_case))
      ->default_str(choices[static_cast<int>(value)]);
}

}  // namespace

std::optional<int> parse(int argc, char** argv, Options& options) {
  std::vector<std::string> names;
  for (const Collective& collective : all_collectives()) names.emplace_back(collective.name);
  std::vector<std::string> choices = names;
  choices.emplace_back("all");

  CLI::App app("Times MPI collectives, or NCCL's, and checks their results. Start it with mpirun.");
  add_version(app, "gpucoll-perf");
  app.option_defaults()->always_capture_default();
  app.add_option("-c,--collective", options.collectives, "Collectives, separated by commas")
      ->delimiter(',')
      ->transform(CLI::IsMember(choices, CLI::ignore_case));
  add_sizes(app, options, kMaxGib);
  app.add_option("-n,--iters", options.iterations, "Timed calls per size")
      ->check(CLI::Range(1, 10'000'000));
  app.add_option("-w,--warmup_iters", options.warmup, "Untimed warm-up calls per size")
      ->check(CLI::Range(0, 10'000'000));
  app.add_option("--seconds", options.seconds, "Time limit per size, for warm-up and for timing")
      ->check(CLI::Range(0.0, 1e6));
  app.add_option("-r,--root", options.root, "Root rank")->check(CLI::Range(0, 1 << 30));
  add_choice(app, "-d,--datatype", options.element, "Element type", kElementNames);
  add_choice(app, "-o,--op", options.op, "Reduction", kOperatorNames);
  add_choice(app, "--form", options.form, "Form of the call", kFormNames);
  app.add_flag("--overlap", options.overlap, "Also measure the overlap with host computation");
  app.add_flag("--window", options.window,
               "For stream, graph and NCCL: register the buffers as windows");
  app.add_flag("--host", options.host, "Use host memory, as on a machine without a GPU");
  add_choice(app, "--allocator", options.allocator, "Source of device memory", kAllocatorNames);
  app.add_option("--offset", options.offset, "Misalign the buffers by this many bytes")
      ->check(CLI::Range(0, 4095));
  app.add_flag("--fresh-buffers", options.fresh_buffers, "Allocate the buffers anew for each call");
  app.add_flag("--fresh-comm", options.fresh_comm, "Make each call on a new communicator");
  app.add_flag("--own-kernel", options.own_kernel, "Have each rank run a kernel before each call");
  app.add_option("--host-work", options.host_work_us,
                 "Have each rank compute for this many microseconds before each call")
      ->check(CLI::Range(0.0, 1e6));
  app.add_option("--nccl", options.nccl, "Time this libnccl.so instead of MPI")
      ->check(CLI::ExistingFile)
      ->excludes("--host", "--overlap", "--fresh-buffers", "--fresh-comm");
  app.add_option("--tune", options.tune,
                 "Time every route, and put the quickest in this tuning file")
      ->expected(0, 1)
      ->default_str("gpucoll-tuning.json")
      ->type_name("[=FILE]")
      ->excludes("--form", "--nccl", "--overlap", "--fresh-buffers", "--fresh-comm", "--own-kernel",
                 "--host-work");
  app.add_option("-J,--json", options.json, "Also write the results to this file");
  app.add_flag("--list", options.list, "List the chosen collectives that can be timed, and exit");

  try {
    app.parse(argc, argv);
    if (options.overlap && (options.form == Style::blocking || options.on_stream())) {
      throw CLI::ValidationError("--overlap needs --form nonblocking or persistent");
    }
    if (!options.nccl.empty() && options.form != Style::blocking && !options.on_stream()) {
      throw CLI::ValidationError("--nccl needs --form blocking, stream or graph");
    }
    if (options.window && !options.on_stream() && options.nccl.empty())
      throw CLI::ValidationError("--window needs --form stream or graph, or --nccl");
    if ((options.fresh_buffers || options.fresh_comm) && options.form > Style::nonblocking) {
      throw CLI::ValidationError(
          "--fresh-buffers and --fresh-comm need --form blocking or nonblocking");
    }
    if (options.offset % options.element_bytes() != 0)
      throw CLI::ValidationError("--offset must be a multiple of the element's size");
  } catch (const CLI::ParseError& error) {
    return exit_status(app, error);
  }
  if (!options.tune.empty() && app.count("--collective") == 0) {
    options.collectives = {"allreduce", "reduce",  "bcast", "reduce_scatter_block",
                           "allgather", "alltoall"};
  }
  const bool all = std::ranges::count(options.collectives, "all") > 0;
  if (all) {
    std::erase(names, "copy");
    if (!options.on_stream()) std::erase(names, "sendrecv");
    options.collectives = names;
  }
  if (!options.tune.empty() && all) {
    std::erase_if(options.collectives, [](const std::string& name) {
      return find_collective(name).local() ||
             find_collective(name).input_layout != Layout::contiguous;
    });
  }
  if ((!options.nccl.empty() || options.on_stream()) && (all || options.list)) {
    std::erase_if(options.collectives, std::not_fn(has_stream_call));
  }
  return std::nullopt;
}

}  // namespace gpucoll::perf
