// Many mixed collectives, with random delays on each rank. Every result is checked, and no resource
// may leak. GPUCOLL_SOAK_CALLS sets the number of calls.

#include <thread>

#include "tests/mpi/fixture.hpp"
#include "tests/mpi/usage.hpp"
#include "tests/support/draw.hpp"
#include "tools/forms.hpp"

namespace gpucoll::test {
namespace {

constexpr int kLongestBlock = 1 << 17;
/// Each call takes its input from another place, so that no two have the same result.
constexpr int kPlaces = 1 << 16;

int value(int rank, int index) {
  return static_cast<int>((index * 2654435761U >> 12) + rank * index);
}

class Soak : public MpiTest {
 protected:
  enum Kind { allreduce, bcast, reduce, allgather, reduce_scatter, alltoall, scan, kKinds };

  struct Call {
    Kind kind;
    int count;
    int place;
    int root;
  };

  void SetUp() override {
    std::vector<int> values(kPlaces + kLongestBlock * ranks);
    for (int i = 0; i < std::ssize(values); ++i) values[i] = value(rank, i);
    input_.emplace(values);
    output_.emplace(values.size(), 0);
    result_.reserve(values.size());
  }

  /// Returns the number of wrong results.
  int run(int calls) {
    int wrong = 0;
    for (int i = 0; i < calls; ++i) {
      const int longest = common_.percent(2) ? kLongestBlock : 2000;
      const Call call{static_cast<Kind>(common_.between(0, kKinds - 1)),
                      1 + common_.scaled(longest - 1), common_.between(0, kPlaces),
                      common_.between(0, ranks - 1)};
      const Form form =
          common_.among({Form::blocking, Form::blocking, Form::nonblocking, Form::persistent});
      delay();
      MPI_Request request = MPI_REQUEST_NULL;
      begin(call, form, &request);
      if (form == Form::persistent) MPI_Start(&request);
      delay();
      wait(request);
      if (form == Form::persistent) MPI_Request_free(&request);
      wrong += is_right(call) ? 0 : 1;
    }
    return wrong;
  }

 private:
  /// Occasionally sleeps, sometimes for longer than a kernel's spin timeout.
  void delay() {
    if (private_.percent(2))
      std::this_thread::sleep_for(std::chrono::microseconds(private_.scaled(3000)));
  }

  void begin(const Call& call, Form form, MPI_Request* request) {
    int* in = input_->data() + call.place;
    int* out = output_->data();
    const auto [kind, n, place, root] = call;
    if (kind == allreduce)
      GPUCOLL_MPI(form, request, Allreduce, allreduce, in, out, n, MPI_INT, MPI_SUM, world);
    if (kind == bcast)
      GPUCOLL_MPI(form, request, Bcast, bcast, rank == root ? in : out, n, MPI_INT, root, world);
    if (kind == reduce)
      GPUCOLL_MPI(form, request, Reduce, reduce, in, out, n, MPI_INT, MPI_SUM, root, world);
    if (kind == allgather)
      GPUCOLL_MPI(form, request, Allgather, allgather, in, n, MPI_INT, out, n, MPI_INT, world);
    if (kind == reduce_scatter)
      GPUCOLL_MPI(form, request, Reduce_scatter_block, reduce_scatter_block, in, out, n, MPI_INT,
                  MPI_SUM, world);
    if (kind == alltoall)
      GPUCOLL_MPI(form, request, Alltoall, alltoall, in, n, MPI_INT, out, n, MPI_INT, world);
    if (kind == scan) GPUCOLL_MPI(form, request, Scan, scan, in, out, n, MPI_INT, MPI_SUM, world);
  }

  [[nodiscard]] int expected(const Call& call, int i) const {
    const bool own_share = call.kind == reduce_scatter || call.kind == alltoall;
    const int index = call.place + i % call.count + (own_share ? rank * call.count : 0);
    if (call.kind == bcast) return value(call.root, index);
    if (call.kind == allgather || call.kind == alltoall) return value(i / call.count, index);
    int total = 0;
    for (int from = 0; from < (call.kind == scan ? rank + 1 : ranks); ++from)
      total += value(from, index);
    return total;
  }

  bool is_right(const Call& call) {
    if (call.kind == (rank == call.root ? bcast : reduce)) return true;
    const int blocks = call.kind == allgather || call.kind == alltoall ? ranks : 1;
    result_.resize(static_cast<size_t>(call.count) * blocks);
    copy_bytes(result_.data(), output_->data(), result_.size() * sizeof(int));
    for (int i = 0; i < std::ssize(result_); ++i) {
      if (result_[i] != expected(call, i)) return false;
    }
    return true;
  }

  Draw common_{{1}};
  Draw private_{{2, static_cast<uint64_t>(rank)}};
  std::optional<Array<int>> input_;
  std::optional<Array<int>> output_;
  std::vector<int> result_;
};

TEST_F(Soak, ManyMixedCallsAreRightAndLeakNothing) {
  constexpr int kWarmUpCalls = 3000;
  const char* given = std::getenv("GPUCOLL_SOAK_CALLS");
  const int calls = given != nullptr ? std::stoi(given) : 10'000;
  EXPECT_EQ(run(kWarmUpCalls), 0);
  const int64_t device = settled_device_bytes(world);
  const int64_t descriptors = open_descriptors();
  const int64_t heap = heap_bytes();
  EXPECT_EQ(run(calls), 0);
  EXPECT_EQ(counted(world, counter_kernel_calls), kWarmUpCalls + calls);
  const int64_t more_device = settled_device_bytes(world) - device;
  const int64_t more_descriptors = open_descriptors() - descriptors;
  const int64_t more_heap = heap_bytes() - heap;
  if (rank == 0) {
    std::cout << "# growth in " << calls << " calls: " << more_heap << " B of heap, " << more_device
              << " B of device memory, " << more_descriptors << " descriptors\n";
  }
  EXPECT_LE(more_device, 0);
  // A GPU's memory use includes other processes, so a decrease could hide a leak.
  EXPECT_TRUE(more_device == 0 || !on_gpu());
  // Across nodes, a peer that is a second late gets one more connection.
  EXPECT_LE(more_descriptors, std::ssize(node_ranks()) == ranks ? 0 : 8 * ranks);
  EXPECT_LE(more_heap, 1 << 20);
}

}  // namespace
}  // namespace gpucoll::test
