// Seeded random stream calls, alone and in groups, against the stock component on host memory.

#include "core/tuning/override.hpp"
#include "tests/mpi/stream_fixture.hpp"
#include "tests/support/draw.hpp"

namespace gpucoll::test {
namespace {

/// One call on its own part of the memory. It is run once on the host and once on a stream.
struct RandomCall {
  enum Kind {
    allreduce,
    reduce,
    reduce_scatter,
    bcast,
    allgather,
    alltoall,
    gather,
    scatter,
    allgatherv,
    alltoallv,
    reduce_scatterv,
    shift
  };

  Kind kind;
  int count;
  int root;
  bool in_place;
  size_t input;
  size_t output;

  /// Some counts are zero, and on a few ranks all are. Two ranks have the same count for each
  /// other.
  [[nodiscard]] int count_between(int one, int other) const {
    const bool idle = kind == alltoallv && count % 3 == 0 && (one == root || other == root);
    return idle ? 0 : count * ((one + other + root) % 4) / 3;
  }

  /// The blocks lie in reverse order, with gaps.
  template <class Count, class Displacement>
  void make_with_counts(const void* send, void* recv, int rank, int ranks, auto gather,
                        auto exchange, auto reduce) const {
    std::vector<Count> counts;
    std::vector<Displacement> places;
    for (int peer = 0; peer < ranks; ++peer) {
      counts.push_back(count_between(kind == alltoallv ? rank : 0, peer));
      places.push_back((ranks - 1 - peer) * count);
    }
    if (kind == allgatherv)
      return gather(send, counts[rank], MPI_INT, recv, counts.data(), places.data(), MPI_INT);
    if (kind == reduce_scatterv) return reduce(send, recv, counts.data(), MPI_INT, MPI_SUM);
    exchange(send, counts.data(), places.data(), MPI_INT, recv, counts.data(), places.data(),
             MPI_INT);
  }

  /// Makes the call as a stream call if `enqueue` is set, and otherwise as an MPI call.
  void make(int* memory, MPI_Comm comm, bool enqueue, gpucoll_stream stream) const {
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    const bool rooted = kind == reduce || kind == gather || kind == scatter;
    const bool stays = in_place && (!rooted || rank == root);
    const void* send = stays && kind != scatter ? MPI_IN_PLACE : memory + input;
    void* recv = stays && kind == scatter ? MPI_IN_PLACE : memory + output;
    const auto either = [&](auto ours, auto mpi, auto... arguments) {
      if (!enqueue) return static_cast<void>(mpi(arguments..., comm));
      EXPECT_OK(ours(arguments..., comm, stream));
    };
    switch (kind) {
      case allreduce:
        return either(gpucoll_allreduce, MPI_Allreduce, send, recv, count, MPI_INT, MPI_SUM);
      case reduce:
        return either(gpucoll_reduce, MPI_Reduce, send, recv, count, MPI_INT, MPI_BXOR, root);
      case reduce_scatter:
        return either(gpucoll_reduce_scatter, MPI_Reduce_scatter_block, send, recv, count, MPI_INT,
                      MPI_SUM);
      case bcast: return either(gpucoll_bcast, MPI_Bcast, recv, count, MPI_INT, root);
      case allgather:
        return either(gpucoll_allgather, MPI_Allgather, send, count, MPI_INT, recv, count, MPI_INT);
      case alltoall:
        return either(gpucoll_alltoall, MPI_Alltoall, send, count, MPI_INT, recv, count, MPI_INT);
      case gather:
        return either(gpucoll_gather, MPI_Gather, send, count, MPI_INT, recv, count, MPI_INT, root);
      case scatter:
        return either(gpucoll_scatter, MPI_Scatter, send, count, MPI_INT, recv, count, MPI_INT,
                      root);
      case shift: break;
      default:
        const auto ours = [&](auto function) {
          return [=](auto... arguments) { EXPECT_OK(function(arguments..., comm, stream)); };
        };
        const auto mpi = [&](auto function) {
          return [=](auto... arguments) { function(arguments..., comm); };
        };
        return enqueue ? make_with_counts<size_t, ptrdiff_t>(
                             send, recv, rank, ranks, ours(gpucoll_allgatherv),
                             ours(gpucoll_alltoallv), ours(gpucoll_reduce_scatterv))
                       : make_with_counts<int, int>(send, recv, rank, ranks, mpi(MPI_Allgatherv),
                                                    mpi(MPI_Alltoallv), mpi(MPI_Reduce_scatter));
    }
    const int next = (rank + root) % ranks;
    const int previous = (rank + ranks - root) % ranks;
    if (!enqueue) {
      MPI_Sendrecv(memory + input, count, MPI_INT, next, 0, recv, count, MPI_INT, previous, 0, comm,
                   MPI_STATUS_IGNORE);
      return;
    }
    gpucoll_group_start();
    gpucoll_recv(recv, count, MPI_INT, previous, comm, stream);
    gpucoll_send(memory + input, count, MPI_INT, next, comm, stream);
    EXPECT_OK(gpucoll_group_end());
  }
};

class RandomStreams : public StreamTest {
 protected:
  static constexpr size_t kElements = 1 << 20;

  [[nodiscard]] std::vector<RandomCall> draw_calls(Draw& draw, size_t& used) const {
    std::vector<RandomCall> calls(draw.percent(60) ? 1 : draw.between(2, 40));
    const int limit = static_cast<int>(kElements / 2 / calls.size() / ranks) - 8;
    for (RandomCall& call : calls) {
      const bool aligned = draw.percent(60);
      const int count = draw.scaled(limit) & (aligned ? ~3 : ~0);
      const auto place = [&] {
        return std::exchange(used, round_up(used + count * ranks + 4, 4)) +
               (aligned ? 0 : draw.between(0, 3));
      };
      call = {static_cast<RandomCall::Kind>(draw.between(0, RandomCall::shift)),
              count,
              draw.between(0, ranks - 1),
              draw.percent(30),
              place(),
              place()};
    }
    return calls;
  }

  void run_cases(int* memory, int cases,
                 std::span<const char* const> algorithms = kAlgorithmNames) {
    EXPECT_OK(gpucoll_comm_prepare(world));
    for (int seed = 0, failed = 0; seed < cases && failed == 0; ++seed) {
      Draw draw({static_cast<uint64_t>(seed), static_cast<uint64_t>(ranks)});
      set({{"algorithm", draw.percent(50) ? "auto" : draw.among(algorithms)},
           {"protocol", draw.percent(60) ? "auto" : draw.among(kProtocolNames)}});
      size_t used = 0;
      const std::vector<RandomCall> calls = draw_calls(draw, used);
      std::vector<int> expected(used);
      for (size_t i = 0; i < used; ++i)
        expected[i] = static_cast<int>((i * (rank + 3) + seed) % 1'000'003);
      copy_bytes(memory, expected.data(), used * sizeof(int));

      const bool grouped = draw.percent(70);
      if (grouped) gpucoll_group_start();
      for (const RandomCall& call : calls) call.make(memory, world, true, stream);
      if (grouped) {
        EXPECT_OK(gpucoll_group_end());
      }
      for (const RandomCall& call : calls) call.make(expected.data(), world, false, nullptr);

      stream.wait();
      std::vector<int> actual(used);
      copy_bytes(actual.data(), memory, used * sizeof(int));
      for (const RandomCall& call : calls) {
        // MPI leaves the rest of that buffer undefined.
        const bool has_counts = call.kind == RandomCall::reduce_scatterv;
        if ((call.kind != RandomCall::reduce_scatter && !has_counts) || !call.in_place) continue;
        const int own = has_counts ? call.count_between(0, rank) : call.count;
        for (std::vector<int>* values : {&expected, &actual})
          std::fill_n(&(*values)[call.output + own], call.count * ranks - own, 0);
      }
      EXPECT_TRUE(actual == expected)
          << "case " << seed << ", from element "
          << std::ranges::mismatch(actual, expected).in1 - actual.begin();
      failed = HasFailure() ? 1 : 0;
      MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MAX, world);
    }
  }
};

TEST_F(RandomStreams, CallsOnOrdinaryMemoryMatchStock) {
  const Array<int> memory(kElements, 0);
  run_cases(memory.data(), 150);
  EXPECT_EQ(counted(counter_zero_copy_calls), 0);
}

TEST_F(RandomStreams, CallsOnARegisteredWindowMatchStock) {
  const Array<int> memory(kElements + 64, 0);
  int* base = memory.data() + 4 * (rank % 16);
  EXPECT_OK(gpucoll_window_register(base, kElements * sizeof(int), world));
  run_cases(base, 100, std::array{"zero_copy"});
  EXPECT_EQ(counted(counter_zero_copy_calls) > 0, settings().virtual_nodes < ranks);
  EXPECT_OK(gpucoll_window_release(base, world));
}

TEST_F(RandomStreams, CallsOnAnNvlsWindowMatchStock) {
  settings().nvls = GPUCOLL_NVLS_EMULATE;
  void* memory = nullptr;
  EXPECT_OK(gpucoll_window_allocate(kElements * sizeof(int), world, &memory));
  run_cases(static_cast<int*>(memory), 100, std::array{"nvls"});
  uint64_t in_switch = 0;
  uint64_t bound = 0;
  for (const auto& [key, totals] : take_statistics()) {
    if (!key.second.starts_with("nvls")) continue;
    in_switch += totals.calls;
    bound += totals.zero_copy_calls;
  }
  const auto members = static_cast<int>(node_ranks().size());
  EXPECT_EQ(in_switch > bound,
            members * std::max(1, settings().virtual_nodes) == ranks && members > 1);
  EXPECT_EQ(bound > 0, on_one_node());
  EXPECT_OK(gpucoll_window_release(memory, world));
}

}  // namespace
}  // namespace gpucoll::test
