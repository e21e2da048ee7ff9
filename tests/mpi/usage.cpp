#include "tests/mpi/usage.hpp"

#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support/gpu.hpp"
#include "tests/support/memory.hpp"

namespace gpucoll::test {
namespace {

/// The CPU backends' device memory: the System V segments that this process made.
int64_t segment_bytes() {
  std::ifstream table("/proc/sysvipc/shm");
  int64_t total = 0;
  for (std::string line; std::getline(table, line);) {
    std::string skipped;
    int64_t bytes = 0;
    pid_t creator = 0;
    std::istringstream(line) >> skipped >> skipped >> skipped >> bytes >> creator;
    total += creator == getpid() ? bytes : 0;
  }
  return total;
}

int64_t own_share(MPI_Comm comm) {
#ifdef GPUCOLL_WITH_CUDA
  if (on_gpu()) {
    int ranks = 0;
    int gpus = 0;
    size_t free = 0;
    size_t total = 0;
    MPI_Comm_size(comm, &ranks);
    gpu::check(cudaGetDeviceCount(&gpus));
    gpu::check(cudaMemGetInfo(&free, &total));
    return static_cast<int64_t>(total - free) * std::min(gpus, ranks) / ranks;
  }
#endif
  static_cast<void>(comm);
  return segment_bytes();
}

}  // namespace

void settle(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  for (int call = 0; call < 10; ++call) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100 + rank));
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
  }
}

int64_t device_bytes(MPI_Comm comm) {
  MPI_Barrier(comm);
  int64_t bytes = own_share(comm);
  MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_INT64_T, MPI_SUM, comm);
  return bytes;
}

int64_t settled_device_bytes(MPI_Comm comm) {
  MPI_Barrier(comm);
  settle(comm);
  return device_bytes(comm);
}

int64_t open_descriptors() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
}

int64_t heap_bytes() { return static_cast<int64_t>(mallinfo2().uordblks); }

}  // namespace gpucoll::test
