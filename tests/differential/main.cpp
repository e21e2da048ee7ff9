// The differential test: random collectives on device memory must match the stock component's on
// host memory, in every byte of both buffers, gaps and guards included.

#include <mpi.h>

#include <CLI/CLI.hpp>

#include "tests/differential/series.hpp"
#include "tests/support/gpu.hpp"
#include "tests/support/memory.hpp"
#include "tests/support/probe.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): it ends the job
  gpucoll::test::Series options;
  CLI::App app("Compares random collectives on device memory with the stock component's.");
  app.add_option("--seed", options.seed);
  app.add_option("--first", options.first, "The number of the first case");
  app.add_option("--cases", options.cases);
  app.add_option("--most-bytes", options.max_bytes, "Per block")->check(CLI::Range(4096, 1 << 24));
  app.add_option("--other-kernels", options.other_kernels,
                 "The percentage of calls beside an unrelated kernel")
      ->check(CLI::Range(0, 100));
  app.add_flag("--verbose", options.verbose, "Name each case before it runs");
  CLI11_PARSE(app, argc, argv);

  gpucoll::test::choose_oracle();
  MPI_Init(&argc, &argv);
#ifdef GPUCOLL_WITH_CUDA
  if (gpucoll::test::on_gpu()) gpucoll::test::gpu::select_device();
#endif
  const bool passed = gpucoll::test::run_series(options, argv[0]);
  gpucoll::test::take_statistics();
  MPI_Finalize();
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
