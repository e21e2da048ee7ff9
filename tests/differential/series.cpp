#include "tests/differential/series.hpp"

#include <mpi.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "tests/support/memory.hpp"
#include "tests/support/probe.hpp"
#include "util/error.hpp"

namespace gpucoll::test {
namespace {

std::string repeat_command(const Series& options, const char* program, uint64_t number) {
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  std::string command = fmt::format("mpirun -n {} --mca coll gpucoll", ranks);
  if (const char* machine = std::getenv("GPUCOLL_MACHINE"))
    command += fmt::format(" -x GPUCOLL_MACHINE={}", machine);
  for (const char* name : {"backend", "cpu_devices", "gpu_sharing", "fault", "virtual_nodes", "gdr",
                           "nvls", "p2p_level", "topology_file"}) {
    const char* value = std::getenv(fmt::format("OMPI_MCA_coll_gpucoll_{}", name).c_str());
    if (value != nullptr) command += fmt::format(" --mca coll_gpucoll_{} {}", name, value);
  }
  if (const char* transports = std::getenv("UCX_TLS"))
    command += fmt::format(" -x UCX_TLS={}", transports);
  return fmt::format("{} {} --seed {} --most-bytes {} --first {} --cases 1{}", command, program,
                     options.seed, options.max_bytes, number,
                     options.may_stage ? " --may-stage" : "");
}

}  // namespace

std::optional<int> read_options(int argc, char** argv, Series& options) {
  CLI::App app("Compares random collectives on device memory with the stock component's.");
  app.add_option("--seed", options.seed);
  app.add_option("--first", options.first, "The number of the first case");
  app.add_option("--cases", options.cases);
  app.add_option("--most-bytes", options.max_bytes, "Per block")->check(CLI::Range(4096, 1 << 24));
  app.add_option("--other-kernels", options.other_kernels,
                 "The percentage of calls beside an unrelated kernel")
      ->check(CLI::Range(0, 100));
  app.add_flag("--may-stage", options.may_stage, "Let any call be staged, as without a network");
  app.add_flag("--verbose", options.verbose, "Name each case before it runs");
  CLI11_PARSE(app, argc, argv);
  return std::nullopt;
}

/// The oracle is coll/basic. coll/tuned hangs when ranks pass different datatypes, and op/avx
/// saturates short integers.
void choose_oracle() {
  setenv("OMPI_MCA_coll_tuned_priority", "0", 0);
  setenv("OMPI_MCA_op", "^avx", 0);
}

bool run_series(const Series& options, const char* program) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // A node that has never seen a device buffer treats a call in which it is idle as a host call, so
  // show it one. This also loads the kernels, which later would wait for an unrelated kernel.
  const Array<int> first(2, 0);
  MPI_Reduce_local(first.data(), first.data() + 1, 1, MPI_INT, MPI_SUM);
  // Cases that failed, ran on kernels, did so zero-copy, were staged, ran on NVLS.
  std::array<int, 5> totals{};
  for (uint64_t number = options.first; number < options.first + options.cases; ++number) {
    const Outcome outcome = run_trial(options.seed, number, options);
    if (!outcome.failure.empty())
      std::cerr << fmt::format("case {}: {}\n", number, outcome.failure);
    std::array<int, 5> seen = {!outcome.failure.empty(), outcome.path == "kernels",
                               outcome.zero_copy, outcome.path == "staged", outcome.nvls};
    MPI_Allreduce(MPI_IN_PLACE, seen.data(), seen.size(), MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    std::ranges::transform(totals, seen, totals.begin(), std::plus());
    if (seen[0] != 0 && rank == 0) {
      std::cerr << fmt::format("To repeat: {}\n", repeat_command(options, program, number));
    }
  }
  const bool has_switch = settings().nvls == GPUCOLL_NVLS_EMULATE || options.nvls > 0;
  const bool lacks_nvls = has_switch && options.cases >= 100 && totals[4] == 0;
  const bool passed = totals[0] == 0 && !lacks_nvls;
  if (rank == 0) {
    std::cout << (passed ? "ok" : "not ok") << " - " << options.cases
              << " random cases: " << totals[0] << " failed; " << totals[1] << " on kernels, "
              << totals[2] << " of them zero-copy and " << totals[4] << " NVLS; " << totals[3]
              << " staged" << std::endl;
  }
  return passed;
}

}  // namespace gpucoll::test
