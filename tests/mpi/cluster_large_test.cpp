// Large calls and many peers on several nodes: zero-copy within a node, Bruck's algorithm in many
// segments, and exchanges in rounds. The job needs at least two nodes.

#include <numeric>

#include "tests/mpi/fixture.hpp"

namespace gpucoll::test {
namespace {

class ClusterLarge : public MpiTest {
 protected:
  using Values = std::vector<int>;

  /// What `from` contributes for `to`.
  static Values block(int from, int to, int count) {
    Values values(count);
    std::iota(values.begin(), values.end(), 1'000'003 * (from % 40) + 10'007 * to + from);
    return values;
  }

  template <class Each>
  [[nodiscard]] Values joined(Each each) const {
    Values values;
    for (int peer = 0; peer < ranks; ++peer)
      std::ranges::copy(each(peer), std::back_inserter(values));
    return values;
  }

  [[nodiscard]] Values sum_for(int to, int count) const {
    Values total(count);
    for (int from = 0; from < ranks; ++from)
      std::ranges::transform(total, block(from, to, count), total.begin(), std::plus());
    return total;
  }

  /// Returns the fewest and the most ranks on a node.
  [[nodiscard]] std::pair<int, int> node_sizes() const {
    const auto size = static_cast<int>(node_ranks().size());
    std::array sizes = {-size, size};
    MPI_Allreduce(MPI_IN_PLACE, sizes.data(), 2, MPI_INT, MPI_MAX, world);
    return {-sizes[0], sizes[1]};
  }

  /// Repeats a call until its buffers are mapped, and returns whether the last one was zero-copy.
  /// An empty result stands for a buffer that must stay as it is.
  template <class Call>
  bool repeat(const std::string& name, const Values& input, const Values& result, Call call) {
    const Array<int> send(input);
    const Array<int> recv(std::max<size_t>(1, result.size()), -1);
    uint64_t before = 0;
    for (int run = 0; run < 4; ++run) {
      recv.fill(-1);
      take_statistics();
      before = counted(world, counter_zero_copy_calls);
      call(send.data(), recv.data());
      const auto statistics = take_statistics();
      EXPECT_EQ(kinds_of(statistics, name), "kernels");
      last_path = paths_of(statistics, name);
      EXPECT_TRUE(recv.read() == (result.empty() ? Values{-1} : result)) << name << ", run " << run;
    }
    return counted(world, counter_zero_copy_calls) > before;
  }

  bool allgather(int count) {
    return repeat(
        "allgather", block(rank, 0, count), joined([&](int peer) { return block(peer, 0, count); }),
        [&](int* in, int* out) { MPI_Allgather(in, count, MPI_INT, out, count, MPI_INT, world); });
  }

  bool reduce_scatter(int count) {
    return repeat("reduce_scatter_block",
                  joined([&](int peer) { return block(rank, peer, count); }), sum_for(rank, count),
                  [&](int* in, int* out) {
                    MPI_Reduce_scatter_block(in, out, count, MPI_INT, MPI_SUM, world);
                  });
  }

  bool alltoall(int count) {
    return repeat(
        "alltoall", joined([&](int peer) { return block(rank, peer, count); }),
        joined([&](int peer) { return block(peer, rank, count); }),
        [&](int* in, int* out) { MPI_Alltoall(in, count, MPI_INT, out, count, MPI_INT, world); });
  }

  std::string last_path;
};

TEST_F(ClusterLarge, ReusedBuffersBecomeZeroCopyWithinEachNode) {
  constexpr int kCount = 270'001;
  const auto [fewest, most] = node_sizes();
  const bool maps = most > 1;
  const int root = ranks - 1;
  const bool is_root = rank == root;
  settings().algorithm = GPUCOLL_ALGORITHM_HIERARCHICAL;
  EXPECT_EQ(allgather(kCount), maps && fewest == most);
  EXPECT_EQ(reduce_scatter(kCount), maps && fewest == most);
  for (const int algorithm : {GPUCOLL_ALGORITHM_HIERARCHICAL, GPUCOLL_ALGORITHM_TREE}) {
    settings().algorithm = algorithm;
    const Values input = block(rank, 0, kCount);
    EXPECT_EQ(maps, repeat("allreduce", input, sum_for(0, kCount), [&](int* in, int* out) {
                MPI_Allreduce(in, out, kCount, MPI_INT, MPI_SUM, world);
              }));
    EXPECT_EQ(maps, repeat("reduce", input, is_root ? sum_for(0, kCount) : Values(),
                           [&](int* in, int* out) {
                             MPI_Reduce(in, out, kCount, MPI_INT, MPI_SUM, root, world);
                           }));
    EXPECT_EQ(maps, repeat("bcast", input, is_root ? Values() : block(root, 0, kCount),
                           [&](int* in, int* out) {
                             MPI_Bcast(is_root ? in : out, kCount, MPI_INT, root, world);
                           }));
  }
  settings().algorithm = GPUCOLL_ALGORITHM_PAIRWISE;
  EXPECT_EQ(maps, alltoall(kCount));
  EXPECT_EQ(maps,
            repeat("gather", block(rank, 0, kCount),
                   is_root ? joined([&](int peer) { return block(peer, 0, kCount); }) : Values(),
                   [&](int* in, int* out) {
                     MPI_Gather(in, kCount, MPI_INT, out, kCount, MPI_INT, root, world);
                   }));
  EXPECT_EQ(maps, repeat("scatter", joined([&](int peer) { return block(rank, peer, kCount); }),
                         block(root, rank, kCount), [&](int* in, int* out) {
                           MPI_Scatter(in, kCount, MPI_INT, out, kCount, MPI_INT, root, world);
                         }));
}

TEST_F(ClusterLarge, NoNodeIsZeroCopyIfOneRankDoesNotLendItsBuffers) {
  settings().algorithm = GPUCOLL_ALGORITHM_PAIRWISE;
  settings().zero_copy = rank > 0;
  EXPECT_FALSE(alltoall(270'001));
}

TEST_F(ClusterLarge, EqualNodesCanForwardAnAlltoall) {
  const auto [fewest, most] = node_sizes();
  settings().algorithm = GPUCOLL_ALGORITHM_HIERARCHICAL;
  for (const bool zero_copy : {true, false}) {
    settings().zero_copy = zero_copy;
    alltoall(270'001);
    EXPECT_EQ(last_path, fewest == most && most > 1 ? "hierarchical/simple" : "direct/simple");
  }
}

TEST_F(ClusterLarge, BrucksAlgorithmTakesManySegments) {
  settings().algorithm = GPUCOLL_ALGORITHM_LOGARITHMIC;
  for (const int count : {9'001, 270'001}) {
    allgather(count);
    EXPECT_EQ(last_path, "logarithmic/simple");
    reduce_scatter(count);
    EXPECT_EQ(last_path, "logarithmic/simple");
  }
}

TEST_F(ClusterLarge, AnAlltoallvWithEveryRankRunsOnKernels) {
  const auto count = [&](int from, int to) {
    return from == 0 && to == ranks - 1 ? 700'001 : 1 + (7 * from + 13 * to) % 300;
  };
  Values sent(ranks);
  Values received(ranks);
  for (int peer = 0; peer < ranks; ++peer) {
    sent[peer] = count(rank, peer);
    received[peer] = count(peer, rank);
  }
  Values from(ranks);
  Values into(ranks);
  std::exclusive_scan(sent.begin(), sent.end(), from.begin(), 0);
  std::exclusive_scan(received.begin(), received.end(), into.begin(), 0);
  const Values result = joined([&](int peer) { return block(peer, rank, received[peer]); });
  const Array<int> send(joined([&](int peer) { return block(rank, peer, sent[peer]); }));
  const Array<int> recv(result.size(), -1);
  MPI_Alltoallv(send.data(), sent.data(), from.data(), MPI_INT, recv.data(), received.data(),
                into.data(), MPI_INT, world);
  EXPECT_EQ(path("alltoallv"), "kernels");
  EXPECT_TRUE(recv.read() == result);
}

}  // namespace
}  // namespace gpucoll::test
