// Every algorithm with every protocol, on each of the five core collectives that admits it.

#include <numeric>

#include "core/api/tool_hooks.hpp"
#include "core/tuning/choice.hpp"
#include "tests/mpi/fixture.hpp"

namespace gpucoll::test {
namespace {

/// Element `index` of the sum over ranks [first, end).
std::vector<int> pattern(int first, int end, int count, int start = 0) {
  std::vector<int> values(count);
  for (int rank = first; rank < end; ++rank) {
    for (int i = 0; i < count; ++i) values[i] += (start + i) % 65521 * (rank + 1) + rank;
  }
  return values;
}

class Routes : public MpiTest, public testing::WithParamInterface<std::tuple<int, int>> {
 protected:
  void SetUp() override {
    std::tie(settings().algorithm, settings().protocol) = GetParam();
    if (settings().algorithm != GPUCOLL_ALGORITHM_NVLS) return;
    settings().nvls = GPUCOLL_NVLS_EMULATE;
    assume_mps();  // without MPS it is slow, and right
  }

  void TearDown() override {
    const std::lock_guard lock(hooks_.process().mutex);
    hooks_.process().tool_state().reset();
  }

  /// `call(send, recv)` must turn this rank's `count` inputs into `expected`, on the chosen path.
  template <class Call>
  void check(const std::string& name, bool has_tree, int count, const std::vector<int>& expected,
             Call call) {
    const Array<int> send(pattern(rank, rank + 1, count));
    const Array<int> recv(expected.size(), -1);
    const auto [algorithm, protocol] = GetParam();
    if (algorithm == GPUCOLL_ALGORITHM_TWO_SHOT && name != "allreduce") return;
    const ToolState seen = hooks_.watch([&] { call(send.data(), recv.data()); }).value();
    EXPECT_TRUE(recv.read() == expected) << name << " of " << count;
    const Route& route = seen.last_route;
    EXPECT_EQ(route.algorithm, expected_algorithm(has_tree, seen.last_key))
        << name << " of " << count << " took " << route.describe();
    EXPECT_EQ(static_cast<int>(route.protocol), protocol - GPUCOLL_PROTOCOL_SIMPLE);
    EXPECT_EQ(paths_of(take_statistics(), name), route.name());
  }

 private:
  /// `direct`, which also stands in for a missing tree, leaves the choice to the cost model.
  static Algorithm expected_algorithm(bool has_tree, const SelectionKey& key) {
    const auto [algorithm, protocol] = GetParam();
    if (algorithm == GPUCOLL_ALGORITHM_NVLS) return Algorithm::nvls;
    if (algorithm == GPUCOLL_ALGORITHM_RING) return Algorithm::ring;
    if (algorithm == GPUCOLL_ALGORITHM_ONE_SHOT) return Algorithm::one_shot;
    if (algorithm == GPUCOLL_ALGORITHM_TWO_SHOT) return Algorithm::two_shot;
    if (algorithm == GPUCOLL_ALGORITHM_TREE && has_tree) return Algorithm::tree;
    const Override direct{GPUCOLL_ALGORITHM_DIRECT, static_cast<gpucoll_protocol>(protocol)};
    const Route route = RouteCache().route(key, direct);
    EXPECT_TRUE(route.name().starts_with("direct/")) << route.describe();
    return route.algorithm;
  }

  ToolHooks hooks_;
};

TEST_P(Routes, GiveRightResults) {
  for (const int count : {1, 1000, 300'007}) {
    const int root = count % ranks;
    check("allreduce", true, count, pattern(0, ranks, count),
          [&](int* send, int* recv) { MPI_Allreduce(send, recv, count, MPI_INT, MPI_SUM, world); });
    check("reduce", true, count, rank == root ? pattern(0, ranks, count) : std::vector(count, -1),
          [&](int* send, int* recv) {
            MPI_Reduce(send, recv, count, MPI_INT, MPI_SUM, root, world);
          });
    check("bcast", true, count,
          rank == root ? std::vector(count, -1) : pattern(root, root + 1, count),
          [&](int* send, int* recv) {
            MPI_Bcast(rank == root ? send : recv, count, MPI_INT, root, world);
          });
    check("reduce_scatter_block", false, count * ranks, pattern(0, ranks, count, rank * count),
          [&](int* send, int* recv) {
            MPI_Reduce_scatter_block(send, recv, count, MPI_INT, MPI_SUM, world);
          });
    std::vector<int> all;
    for (int peer = 0; peer < ranks; ++peer) {
      std::ranges::copy(pattern(peer, peer + 1, count), std::back_inserter(all));
    }
    check("allgather", false, count, all, [&](int* send, int* recv) {
      MPI_Allgather(send, count, MPI_INT, recv, count, MPI_INT, world);
    });
  }
}

TEST_P(Routes, GiveAllRanksTheSameBits) {
  constexpr int kCount = 100'000;
  std::vector<float> values(kCount);
  for (int i = 0; i < kCount; ++i) values[i] = 1 / (own + static_cast<float>(i)) - 0.3F * own;
  const Array<float> buffer(values);
  MPI_Allreduce(MPI_IN_PLACE, buffer.data(), kCount, MPI_FLOAT, MPI_SUM, world);
  EXPECT_EQ(path("allreduce"), "kernels");
  values = buffer.read();
  MPI_Bcast(values.data(), kCount, MPI_FLOAT, 0, world);
  EXPECT_TRUE(buffer.read() == values);
}

std::vector<std::tuple<int, int>> every_route() {
  std::vector<std::tuple<int, int>> routes = {{GPUCOLL_ALGORITHM_NVLS, GPUCOLL_PROTOCOL_SIMPLE}};
  for (const int algorithm :
       {GPUCOLL_ALGORITHM_RING, GPUCOLL_ALGORITHM_TREE, GPUCOLL_ALGORITHM_DIRECT,
        GPUCOLL_ALGORITHM_ONE_SHOT, GPUCOLL_ALGORITHM_TWO_SHOT}) {
    for (int protocol = GPUCOLL_PROTOCOL_SIMPLE; protocol <= GPUCOLL_PROTOCOL_LL128; ++protocol) {
      routes.emplace_back(algorithm, protocol);
    }
  }
  return routes;
}

INSTANTIATE_TEST_SUITE_P(Every, Routes, testing::ValuesIn(every_route()), [](const auto& info) {
  return std::string(kAlgorithmNames.at(std::get<0>(info.param))) + '_' +
         kProtocolNames.at(std::get<1>(info.param));
});

}  // namespace
}  // namespace gpucoll::test
