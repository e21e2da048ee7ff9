// gpucoll-perf: times collectives. It makes plain MPI calls, so mpirun selects the implementation.

#include <algorithm>
#include <iostream>

#include "include/gpucoll.h"
#include "tools/job.hpp"
#include "tools/perf/gpu.hpp"
#include "tools/perf/nccl.hpp"
#include "tools/perf/report.hpp"
#include "tools/perf/tune.hpp"
#include "tools/perf/workload.hpp"
#include "util/error.hpp"

namespace gpucoll::perf {
namespace {

/// Stream calls are timed in batches of this many, as in nccl-tests.
constexpr int kCallsPerBatch = 20;

void compute_for(double seconds) {
  for (const double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) {
  }
}

/// Does what a program does between its collectives.
void do_own_work(const Options& options) {
  if (options.own_kernel) gpu::run_own_kernel();
  if (options.host_work_us > 0) compute_for(options.host_work_us * 1e-6);
}

/// Times a kernel that does nothing, in the same loop as a collective.
double time_empty_launch(const Options& options) {
  constexpr int kLaunches = 200;
  return median(time_calls(gpu::make_empty_launch(), kLaunches, options.seconds,
                           [&] { do_own_work(options); }));
}

Row measure(const Collective& collective, const Options& options, const std::optional<Nccl>& nccl,
            Workload& workload) {
  const Arguments& arguments = workload.arguments();
  const Form form =
      collective.local() || options.on_stream() ? Form::blocking : static_cast<Form>(options.form);
  MPI_Request request = MPI_REQUEST_NULL;
  if (form == Form::persistent) collective.call(arguments, form, &request);
  // The argument is how long the host computes between starting the call and waiting for it.
  std::function<void(double)> run = [&](double compute_seconds) {
    form == Form::persistent ? MPI_Start(&request) : collective.call(arguments, form, &request);
    if (compute_seconds > 0) compute_for(compute_seconds);
    // NOLINTNEXTLINE(*MPI-Checker): it cannot see the call that made the request
    if (form != Form::blocking) MPI_Wait(&request, MPI_STATUS_IGNORE);
  };
  const int batch = options.on_stream() ? kCallsPerBatch : 1;
  if (nccl || options.on_stream()) {
    const Enqueue enqueue = nccl ? nccl->bind(collective.name, arguments)
                                 : bind_stream_call(collective, arguments, options.window);
    run = [call = make_batch(enqueue, batch, options)](double) { call(); };
  }

  const auto prepare = [&] {
    workload.renew();
    do_own_work(options);
  };
  const auto time = [&](int calls, double compute_seconds) {
    workload.poison();
    return time_calls([&] { run(compute_seconds); }, calls, options.seconds, prepare);
  };
  time(options.warmup, 0);
  const std::vector<double> seconds = time(options.iterations, 0);
  Row row{std::string(collective.name),
          workload.bytes(),
          arguments.count,
          median(seconds) / batch,
          static_cast<int>(seconds.size()) * batch,
          collective.bus_factor(arguments.ranks),
          workload.count_wrong(),
          std::nullopt};
  if (options.overlap) {
    const double together = median(time(options.iterations, row.seconds));
    row.overlap = std::clamp(2 - together / row.seconds, 0.0, 1.0);
    row.wrong += workload.count_wrong();
  }
  if (form == Form::persistent) MPI_Request_free(&request);
  return row;
}

/// Returns why the options cannot be run, or an empty string if they can.
std::string find_problem(const Options& options, int ranks) {
  if (options.root >= ranks)
    return fmt::format("the root must be below the number of ranks, {}", ranks);
  if (options.host && options.own_kernel) return "--own-kernel needs a GPU";
  if (options.short_floats() && options.nccl.empty() && gpucoll_float16() == MPI_DATATYPE_NULL)
    return "half and bfloat16 need gpucoll or --nccl";
  if (largest_input(options, ranks) == 0)
    return "the type is too short to check so many ranks' sums";
  if (!options.on_stream() && std::ranges::count(options.collectives, "sendrecv") > 0)
    return "sendrecv needs --form stream or graph";
  if (options.nccl.empty() && !options.on_stream()) return {};
  if (options.host && !options.nccl.empty()) return "--nccl needs a GPU";
  if (options.host && options.form == Style::graph) return "--form graph needs a GPU";
  const auto missing = std::ranges::find_if_not(options.collectives, has_stream_call);
  return missing == options.collectives.end()
             ? ""
             : (options.nccl.empty() ? "gpucoll.h has no " : "NCCL has no ") + *missing;
}

/// Returns whether all results were right.
bool sweep(Options options, const gpu::Inventory& node, int rank, int ranks) {
  std::optional<Nccl> nccl;
  if (!options.nccl.empty()) nccl.emplace(options, rank, ranks);
  if (nccl && options.window) options.allocate = std::bind_front(&Nccl::allocate_window, &*nccl);
  std::optional<Report> report;
  if (rank == 0) report.emplace(options, nccl ? nccl->version() : mpi_version(), node, ranks);
  if (options.own_kernel) {
    const double seconds = time_empty_launch(options);
    if (report) report->add_empty_launch(seconds);
  }
  bool right = true;
  for (const std::string& name : options.collectives) {
    const Collective& collective = find_collective(name);
    for_each_size(collective, options, [&](Workload& workload) {
      const Row row = measure(collective, options, nccl, workload);
      right = right && row.wrong == 0;
      if (report) report->add(row);
    });
    if (report) report->finish(name);
  }
  return right;
}

int run(int argc, char** argv) {
  Options options;
  if (const auto status = parse(argc, argv, options)) return *status;
  if (options.list) {
    for (const std::string& name : options.collectives) std::cout << name << '\n';
    return EXIT_SUCCESS;
  }
  // The GPU is selected before MPI_Init, because UCC looks for a CUDA context there.
  const gpu::Inventory node = options.host ? gpu::Inventory{} : gpu::select(rank_on_node());
  options.host = node.gpus == 0;

  // Tune without persistent kernels: a route, and so the order of a sum, must not depend on them.
  if (!options.tune.empty()) setenv("OMPI_MCA_coll_gpucoll_standby", "0", 0);
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  std::string failure = find_problem(options, ranks);
  if (failure.empty() &&
      !(options.tune.empty() ? sweep(options, node, rank, ranks) : tune(options))) {
    failure = "some results were wrong";
  }
  if (rank == 0 && !failure.empty()) std::cerr << fmt::format("gpucoll-perf: {}\n", failure);
  MPI_Finalize();
  return failure.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace gpucoll::perf

int main(int argc, char** argv) {
  try {
    return gpucoll::perf::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << fmt::format("gpucoll-perf: {}\n", error.what());
    return EXIT_FAILURE;
  }
}
