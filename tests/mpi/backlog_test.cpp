// Very many calls that are pending at once.

#include <ctime>

#include "tests/mpi/fixture.hpp"

namespace gpucoll::test {
namespace {

class Backlog : public MpiTest {
 protected:
  /// Rank 0 starts all calls before the others start any. `start` makes a call on four integers.
  /// Returns the CPU time that rank 0 spends starting the calls, and waiting for them.
  template <class Start>
  std::array<double, 2> time_calls(const Array<int>& values, int calls, Start start) {
    values.fill(rank == 0 ? 1 : 0);
    std::vector<MPI_Request> requests(calls);
    if (rank > 0) MPI_Barrier(MPI_COMM_WORLD);
    const double begun = thread_seconds();
    for (int call = 0; call < calls; ++call) start(values.data() + 4 * call, &requests[call]);
    const double started = thread_seconds();
    if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
    MPI_Waitall(calls, requests.data(), MPI_STATUSES_IGNORE);
    std::array seconds = {started - begun, thread_seconds() - started};
    EXPECT_EQ(values.read()[4 * calls - 2], 1);
    MPI_Bcast(seconds.data(), 2, MPI_DOUBLE, 0, world);
    return seconds;
  }

  /// Ten times as many calls would take a hundred times as long if each looked at all the others.
  template <class Start>
  void expect_linear_time(int calls, Start start) {
    // One buffer keeps all rounds on one route. A freed buffer's mapping can delay its successor's.
    const Array<int> values(4 * calls, 0);
    time_calls(values, 10, start);
    const std::array few = time_calls(values, calls / 10, start);
    const std::array many = time_calls(values, calls, start);
    for (int phase = 0; phase < 2; ++phase) EXPECT_LT(many[phase], 30 * few[phase] + 1) << phase;
    if (rank == 0)
      std::cout << "# " << calls << " calls: " << many[0] << " s to start, " << many[1]
                << " s to end\n";
  }

 private:
  static double thread_seconds() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
  }
};

TEST_F(Backlog, PendingCallsOnKernelsTakeLinearTime) {
  expect_linear_time(50'000, [&](int* values, MPI_Request* request) {
    MPI_Iallreduce(MPI_IN_PLACE, values, 4, MPI_INT, MPI_SUM, world, request);
  });
}

TEST_F(Backlog, PendingCallsWithDerivedTypesTakeLinearTime) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &type);
  MPI_Type_commit(&type);
  expect_linear_time(30'000, [&](int* values, MPI_Request* request) {
    MPI_Ibcast(values, 1, type, 0, world, request);
  });
  MPI_Type_free(&type);
}

TEST_F(Backlog, PendingStagedCallsTakeLinearTime) {
  MPI_Op add = make_user_sum();
  expect_linear_time(30'000, [&](int* values, MPI_Request* request) {
    MPI_Iallreduce(MPI_IN_PLACE, values, 4, MPI_INT, add, world, request);
  });
  MPI_Op_free(&add);
}

}  // namespace
}  // namespace gpucoll::test
