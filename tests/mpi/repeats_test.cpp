// Blocking calls that repeat an earlier one, and all that may change between the two.

#include <numeric>
#include <thread>

#include "tests/mpi/stream_fixture.hpp"
#include "tests/support/draw.hpp"
#include "tools/forms.hpp"

namespace gpucoll::test {
namespace {

using namespace std::chrono_literals;

/// After this many equal calls, the next ones are repeats, and launch a graph on a GPU.
constexpr int kWarmCalls = 12;

class Repeats : public StreamTest {
 protected:
  /// Makes a collective call on `send` and `recv`, whose blocks have `count` elements.
  using Collective = std::function<void(const int* send, int* recv, int count)>;

  std::vector<Collective> collectives() const {
    return {[=, this](auto send, auto recv, int n) {
              MPI_Allreduce(send, recv, n, MPI_INT, MPI_SUM, world);
            },
            [=, this](auto, auto recv, int n) {
              MPI_Allreduce(MPI_IN_PLACE, recv, n, MPI_INT, MPI_BXOR, world);
            },
            [=, this](auto, auto recv, int n) { MPI_Bcast(recv, n, MPI_INT, n % ranks, world); },
            [=, this](auto send, auto recv, int n) {
              MPI_Reduce(send, recv, n, MPI_INT, MPI_MAX, n % ranks, world);
            },
            [=, this](auto send, auto recv, int n) {
              MPI_Allgather(send, n, MPI_INT, recv, n, MPI_INT, world);
            },
            [=, this](auto send, auto recv, int n) {
              MPI_Alltoall(send, n, MPI_INT, recv, n, MPI_INT, world);
            },
            [=, this](auto send, auto recv, int n) {
              MPI_Reduce_scatter_block(send, recv, n, MPI_INT, MPI_SUM, world);
            }};
  }

  /// Runs a call on new values, and compares the result with that of the stock component.
  void check(const Collective& call, const Array<int>& send, const Array<int>& recv, int count) {
    std::vector<int> input(static_cast<size_t>(count) * ranks);
    std::iota(input.begin(), input.end(), ++calls * (rank + 2));
    std::vector<int> expected(input.rbegin(), input.rend());
    send.write(input);
    recv.write(expected);
    call(send.data(), recv.data(), count);
    std::vector<int> actual(expected.size());
    copy_bytes(actual.data(), recv.data(), actual.size() * sizeof(int));
    // A communicator of its own keeps the reference from being invited to the kernels.
    std::swap(world, reference);
    call(input.data(), expected.data(), count);
    std::swap(world, reference);
    ASSERT_TRUE(actual == expected) << "call " << calls << " of " << count << " elements";
  }

  /// A rank that is descheduled for milliseconds makes all ranks vote, so this tries for a while.
  void repeat_until_counted(const std::function<void()>& call) const {
    const uint64_t before = counted(counter_repeated_calls);
    int done = 0;
    for (int tries = 0; tries < 200 && done == 0; ++tries) {
      call();
      done = counted(counter_repeated_calls) >= before + 4 ? 1 : 0;
      MPI_Allreduce(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_MIN, reference);
    }
    EXPECT_EQ(done, 1);
  }

  void SetUp() override { MPI_Comm_dup(MPI_COMM_WORLD, &reference); }
  void TearDown() override { MPI_Comm_free(&reference); }

  MPI_Comm reference = MPI_COMM_NULL;
  int calls = 0;
};

TEST_F(Repeats, SmallAndZeroCopyCallsSkipTheVote) {
  for (const int count : {2, 300'000}) {
    const Array<int> send(static_cast<size_t>(count) * ranks, 0);
    const Array<int> recv(static_cast<size_t>(count) * ranks, 0);
    repeat_until_counted([&] { check(collectives()[0], send, recv, count); });
  }
  EXPECT_EQ(path("allreduce"), "kernels+stock");
}

/// Each rank decides alone when it changes its buffers or comes late.
TEST_F(Repeats, RandomProgramsMatchStock) {
  constexpr int kLargest = 20'000;
  const auto make_buffer = [&](Memory kind = Memory::device) {
    return Array<int>(static_cast<size_t>(kLargest) * ranks, 0, kind);
  };
  Draw common({1});
  Draw alone({2, static_cast<uint64_t>(rank)});
  std::array buffers = {make_buffer(), make_buffer(), make_buffer(), make_buffer(Memory::host)};
  const std::vector<Collective> all = collectives();
  for (int phase = 0; phase < 10; ++phase) {
    std::vector<std::pair<int, int>> loop(common.between(1, 3));
    for (auto& [kind, count] : loop) {
      kind = common.between(0, static_cast<int>(all.size()) - 1);
      count = common.percent(50) ? kLargest : common.between(1, 100);
    }
    for (int turn = 0; turn < 2 * kWarmCalls; ++turn) {
      for (const auto& [kind, count] : loop) {
        const int event = turn < kWarmCalls / 2 ? -1 : alone.between(0, 30 * ranks);
        if (event == 0) std::this_thread::sleep_for(8ms);
        if (event == 1) {
          buffers[0] = Array<int>(1, 0);
          buffers[0] = make_buffer();
        }
        check(all[kind], buffers[event == 2 || event == 3 ? event : 0], buffers[1], count);
      }
    }
  }
}

TEST_F(Repeats, CountsMayChangeWithinTheSameArrays) {
  std::vector<int> counts(ranks, 3);
  std::vector<int> places(ranks);
  for (int peer = 0; peer < ranks; ++peer) places[peer] = 4 * peer;
  const Array<int> send(4 * static_cast<size_t>(ranks), 0);
  const Array<int> recv(4 * static_cast<size_t>(ranks), 0);
  const Collective gather = [&](const int* from, int* to, int /*count*/) {
    MPI_Allgatherv(from, counts[rank], MPI_INT, to, counts.data(), places.data(), MPI_INT, world);
  };
  set({{"algorithm", "ring"}});  // Bruck's algorithm needs scratch memory, and is never repeated.
  repeat_until_counted([&] { check(gather, send, recv, 4); });
  counts[0] = 4;
  repeat_until_counted([&] { check(gather, send, recv, 4); });
  if (rank == 0) std::ranges::reverse(places);
  check(gather, send, recv, 4);
}

/// Open MPI tends to give the second type the handle of the first.
TEST_F(Repeats, AFreedDatatypeIsNotMistakenForItsSuccessor) {
  const Array<int> send(8 * static_cast<size_t>(ranks), 0);
  const Array<int> recv(8 * static_cast<size_t>(ranks), 0);
  for (const int length : {2, 8}) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(length, MPI_INT, &type);
    MPI_Type_commit(&type);
    for (int call = 0; call < kWarmCalls; ++call)
      check([&](auto, int* to, int) { MPI_Bcast(to, 1, type, 0, world); }, send, recv, 8);
    MPI_Type_free(&type);
  }
}

TEST_F(Repeats, AnInfoKeyTakesEffectAtOnce) {
  const Array<int> buffer(4, 0);
  const auto call = [&] { MPI_Allreduce(MPI_IN_PLACE, buffer.data(), 4, MPI_INT, MPI_SUM, world); };
  repeat_until_counted(call);
  set({{"protocol", "simple"}});
  take_statistics();
  call();
  EXPECT_TRUE(paths_of(take_statistics(), "allreduce").ends_with("/simple"));
}

TEST_F(Repeats, AMismatchIsReported) {
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  const Array<int> send(8 * static_cast<size_t>(ranks), 0);
  const Array<int> recv(8 * static_cast<size_t>(ranks), 0);
  const Collective allreduce = collectives()[0];
  repeat_until_counted([&] {
    check(allreduce, send, recv, 4);
    check(allreduce, send, recv, 8);
  });
  testing::internal::CaptureStderr();
  EXPECT_NE(MPI_Allreduce(send.data(), recv.data(), rank == 0 ? 4 : 8, MPI_INT, MPI_SUM, world),
            MPI_SUCCESS);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("do not match"), std::string::npos);
  repeat_until_counted([&] { check(allreduce, send, recv, 4); });
}

/// Rank 0 offers its repeat while the others wait for a request that it has started before.
TEST_F(Repeats, AnOfferMakesWayForARequest) {
  const Array<int> send(ranks, 0);
  const Array<int> recv(ranks, 0);
  const Array<float> other(1, 0);
  for (int turn = 0; turn < kWarmCalls; ++turn) {
    other.fill(own);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank > 0) std::this_thread::sleep_for(1ms);
    MPI_Iallreduce(MPI_IN_PLACE, other.data(), 1, MPI_FLOAT, MPI_SUM, world, &request);
    if (rank > 0) wait(request);
    check(collectives()[0], send, recv, 1);
    wait(request);
    EXPECT_EQ(other.read()[0], sum);
  }
}

/// A device has graphs for fewer programs than these.
TEST_F(Repeats, ManyPersistentRequestsShareTheGraphs) {
  constexpr int kRequests = 40;
  const Array<float> buffer(kRequests, 0);
  std::vector<MPI_Request> requests(kRequests);
  for (int i = 0; i < kRequests; ++i) {
    GPUCOLL_PERSISTENT_NAME(Allreduce)
    (MPI_IN_PLACE, buffer.data() + i, 1, MPI_FLOAT, MPI_SUM, world, MPI_INFO_NULL, &requests[i]);
  }
  settings().standby = 0;
  for (int turn = 1; turn <= 5; ++turn) {
    buffer.fill(own * static_cast<float>(turn));
    for (MPI_Request& request : requests) {
      MPI_Start(&request);
      wait(request);
    }
    EXPECT_EQ(buffer.read(), std::vector(kRequests, sum * static_cast<float>(turn)));
  }
  for (MPI_Request& request : requests) MPI_Request_free(&request);
}

}  // namespace
}  // namespace gpucoll::test
