#include "tools/perf/timing.hpp"

#include <mpi.h>

#include <algorithm>
#include <numeric>
#include <span>

namespace gpucoll::perf {

std::vector<double> time_calls(const std::function<void()>& call, size_t max_calls,
                               double max_seconds, const std::function<void()>& prepare) {
  constexpr size_t kFirstBatch = 3;
  std::vector<double> seconds;
  while (seconds.size() < max_calls && std::reduce(seconds.begin(), seconds.end()) <= max_seconds) {
    const size_t done = seconds.size();
    seconds.resize(std::clamp(2 * done, std::min(kFirstBatch, max_calls), max_calls));
    const std::span batch = std::span(seconds).subspan(done);
    for (double& elapsed : batch) {
      prepare();
      MPI_Barrier(MPI_COMM_WORLD);
      const double start = MPI_Wtime();
      call();
      elapsed = MPI_Wtime() - start;
    }
    MPI_Allreduce(MPI_IN_PLACE, batch.data(), static_cast<int>(batch.size()), MPI_DOUBLE, MPI_MAX,
                  MPI_COMM_WORLD);
  }
  std::ranges::sort(seconds);
  return seconds;
}

}  // namespace gpucoll::perf
