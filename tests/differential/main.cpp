// The differential test: random collectives on device memory must match the stock component's on
// host memory, in every byte of both buffers, gaps and guards included.

#include <mpi.h>

#include <cstdlib>

#include "tests/differential/series.hpp"
#include "tests/support/gpu.hpp"
#include "tests/support/memory.hpp"
#include "tests/support/probe.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): it ends the job
  gpucoll::test::Series options;
  if (const std::optional status = gpucoll::test::read_options(argc, argv, options)) return *status;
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
