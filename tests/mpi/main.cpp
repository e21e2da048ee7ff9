// The tests under mpirun. A test fails if it fails on any rank.

#include <mpi.h>

#include "tests/support/gpu.hpp"
#include "tests/support/memory.hpp"
#include "tests/support/probe.hpp"
#include "tests/support/tap.hpp"

namespace gpucoll::test {
namespace {

class JobPrinter : public TapPrinter {
  void OnTestEnd(const testing::TestInfo& test) override {
    int rank = 0;
    const int failed = test.result()->Failed() ? 1 : 0;
    int failures = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&failed, &failures, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) print(test, failures > 0);
  }
};

}  // namespace
}  // namespace gpucoll::test

int main(int argc, char** argv) {
  using namespace gpucoll::test;
  testing::InitGoogleTest(&argc, argv);
  // An exception on one rank must end the job, or the other ranks would wait forever.
  GTEST_FLAG_SET(catch_exceptions, false);
  // Tests count each rank's warnings, which gpucoll would merge with those of earlier tests.
  setenv("OMPI_MCA_orte_base_help_aggregate", "0", 1);
  setenv("OMPI_MCA_opal_base_help_aggregate", "0", 1);
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
#ifdef GPUCOLL_WITH_CUDA
  // These tests create their own contexts.
  const std::string filter = GTEST_FLAG_GET(filter);
  if (on_gpu() && !filter.starts_with("CudaLifetime") && !filter.starts_with("CudaShareable"))
    gpu::select_device();
#endif
  const int status = TapPrinter::run_all(new JobPrinter);
  take_statistics();
  MPI_Finalize();
  return status;
}
