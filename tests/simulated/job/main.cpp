// The job that runs on a simulated machine, with one rank for each GPU. It prints the paths that
// calls take, checks their traffic, and runs the differential test, whose options it takes.

#include <cuda.h>

#include <cstdlib>

#include "tests/differential/series.hpp"
#include "tests/simulated/job/job.hpp"

namespace gpucoll::simulated {
namespace {

bool all_passed = true;

/// Like an application, a rank takes the visible GPU that its rank suggests.
void select_gpu() {
  int visible = 0;
  CUcontext context = nullptr;
  cuDeviceGetCount(&visible);
  if (visible == 0 || gpus() < 2 || gpus() > machine().size()) {
    say(fmt::format("{} needs 2 to {} ranks, with a visible GPU for each", machine().name,
                    machine().size()));
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    return;
  }
  cuDevicePrimaryCtxRetain(&context, own_rank() % visible);
  cuCtxPushCurrent(context);
}

void run(test::Series series, const char* program) {
  select_gpu();
  print_paths();
  if (machine().multicasts() && !machine().confined) {
    check_least_bytes();
    check_fences();
    series.nvls = 40;
  }
  check_reads();
  check_stream_calls();
  take_traffic();
  all_passed &= test::run_series(series, program);
  check_no_reads_by("the random cases");
  test::take_statistics();
}

}  // namespace

int own_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int gpus() {
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  return ranks;
}

void say(const std::string& line) {
  if (own_rank() != 0) return;
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

void report(bool passed, const std::string& claim) {
  all_passed &= passed;
  say(fmt::format("{} - {}", passed ? "ok" : "not ok", claim));
}

std::vector<Traffic> gather_traffic() {
  const Traffic own = take_traffic();
  std::vector<Traffic> all(gpus());
  MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, MPI_COMM_WORLD);
  return all;
}

std::vector<Traffic> measure(const Workload& workload, const perf::Collective& collective,
                             int warm_ups) {
  for (int use = 0; use < warm_ups; ++use) workload.call(collective);
  take_traffic();
  workload.call(collective);
  return gather_traffic();
}

}  // namespace gpucoll::simulated

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): it ends the job
  using namespace gpucoll;
  test::Series series;
  if (const std::optional status = test::read_options(argc, argv, series)) return *status;
  test::choose_oracle();
  MPI_Init(&argc, &argv);
  simulated::run(series, argv[0]);
  MPI_Finalize();
  return simulated::all_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
