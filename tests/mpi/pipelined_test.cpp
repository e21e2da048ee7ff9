// The pipelined zero-copy schedule with each accumulator, and the static one, on unaligned buffers.

#include <complex>

#include "core/api/tool_hooks.hpp"
#include "include/gpucoll.h"
#include "kernels/reduce/elements.hpp"
#include "tests/mpi/stream_fixture.hpp"

namespace gpucoll::test {
namespace {

class PipelinedZeroCopy : public StreamTest {
 protected:
  void SetUp() override {
    hooks.force({GPUCOLL_ALGORITHM_ZERO_COPY, GPUCOLL_PROTOCOL_AUTO, 2, 1024});
  }

  void TearDown() override {
    const std::lock_guard lock(hooks.process().mutex);
    hooks.process().tool_state().reset();
  }

  /// Makes a call until its buffers are mapped, and once more on the output as it was.
  template <class T, class Call>
  Route route_of(const Array<T>& output, Call call) {
    const std::vector<T> before = output.read();
    for (int use = 0; use < 3; ++use) call();
    output.write(before);
    return hooks.watch(call).value().last_route;
  }

  /// `value(rank, index)` gives the inputs, and `result(index)` what they must come to.
  template <class T, class Value, class Result>
  void check(MPI_Datatype type, MPI_Op op, Value value, Result result) {
    constexpr int kStep = alignof(T);
    for (const auto& [in, out] :
         {std::pair(0, 0), {kStep, kStep}, {kStep * 3, kStep * 3 + 16}, {kStep, 0}}) {
      const Array<std::byte> send(lay_out<T>(in, [&](int index) { return value(rank, index); }));
      const Array<std::byte> recv(lay_out<T>(out, [](int /*index*/) { return T{}; }));
      const Route route = route_of(recv, [&, in = in, out = out] {
        MPI_Allreduce(send.data() + in, recv.data() + out, count, type, op, world);
      });
      EXPECT_EQ(route.kernel, kernel);
      EXPECT_TRUE(recv.read() == lay_out<T>(out, result)) << "offsets " << in << " and " << out;
    }
  }

  /// Exact in every type, and so is their mean.
  static float term(int rank, int index) { return static_cast<float>(index % 13 + 2 * rank); }

  template <class T>
  void check_sum_and_average(MPI_Datatype type) {
    const auto value = [](int from, int index) { return static_cast<T>(term(from, index)); };
    const auto mean = [&](int index) { return (term(0, index) + term(ranks - 1, index)) / 2; };
    check<T>(type, gpucoll_sum(), value,
             [&](int index) { return static_cast<T>(mean(index) * static_cast<float>(ranks)); });
    check<T>(type, gpucoll_avg(), value, [&](int index) { return static_cast<T>(mean(index)); });
  }

  ToolHooks hooks;
  int count = 200'003;
  KernelKind kernel = KernelKind::zero_copy_pipelined;

 private:
  /// With guards on both sides.
  template <class T, class Element>
  std::vector<std::byte> lay_out(int offset, Element element) const {
    std::vector bytes(offset + (count + 16) * sizeof(T), std::byte{0x5a});
    for (int index = 0; index < count; ++index) {
      const T made = element(index);
      std::memcpy(&bytes[offset + index * sizeof(T)], &made, sizeof made);
    }
    return bytes;
  }
};

TEST_F(PipelinedZeroCopy, SumsAndAverages) {
  check_sum_and_average<Half>(gpucoll_float16());
  check_sum_and_average<Bfloat>(gpucoll_bfloat16());
  check_sum_and_average<float>(MPI_FLOAT);
  check_sum_and_average<double>(MPI_DOUBLE);
}

/// A complex number is aligned to half its size, so the first aligned pack may begin inside one.
TEST_F(PipelinedZeroCopy, CutsNoComplexNumberInTwo) {
  using Number = std::complex<double>;
  const auto value = [](int from, int index) { return Number(1 + index % 5, 1 + from); };
  check<Number>(MPI_C_DOUBLE_COMPLEX, MPI_PROD, value, [&](int index) {
    Number product = value(0, index);
    for (int from = 1; from < ranks; ++from) product *= value(from, index);
    return product;
  });
}

class Delegated : public PipelinedZeroCopy {
 protected:
  void SetUp() override {
    hooks.force({GPUCOLL_ALGORITHM_DELEGATED, GPUCOLL_PROTOCOL_AUTO, kMaxChannels, 4 * kKiB});
    const Array<int> probe(count, 0);
    if (!route_of(probe, [&] { MPI_Bcast(probe.data(), count, MPI_INT, 0, world); }).delegated())
      GTEST_SKIP() << "no ranks share a device";
    count = on_gpu() ? 1'400'003 : count;
  }

  void check_maximum() {
    const auto value = [&](int from, int index) { return index + (index % ranks == from ? 1 : 0); };
    check<int>(MPI_INT, MPI_MAX, value, [](int index) { return index + 1; });
  }
};

TEST_F(Delegated, Reduces) { check_maximum(); }

TEST_F(Delegated, TakesTheStaticScheduleInAShortCall) {
  hooks.force(
      {GPUCOLL_ALGORITHM_DELEGATED, GPUCOLL_PROTOCOL_AUTO, kMaxChannels, Method::kAnyChunkBytes});
  kernel = KernelKind::zero_copy_static;
  for (const int elements : {20'000, 20'001, on_gpu() ? 1'400'000 : 100'000}) {
    count = elements;
    check_maximum();
  }
}

TEST_F(Delegated, KeepsToALimitOnBlocks) {
  set({{"channels", "8"}});
  check_maximum();
}

/// The executor runs the unaligned ends of each block, and the pipeline the rest.
TEST_F(Delegated, ExchangesUnequalBlocks) {
  const auto length = [&](int from, int to) { return count / (1 + (from + 2 * to) % 4) - to; };
  const auto value = [&](int from, int to, int index) {
    return (index * ranks + from) * ranks + to;
  };
  // Each block begins as far off alignment as its twin.
  const int stride = static_cast<int>(round_up(count + 4, 4));
  std::vector<int> sent(ranks);
  std::vector<int> received(ranks);
  std::vector<int> places(ranks);
  std::vector<int> input(static_cast<size_t>(stride) * ranks, -1);
  std::vector<int> expected = input;
  for (int peer = 0; peer < ranks; ++peer) {
    sent[peer] = length(rank, peer);
    received[peer] = length(peer, rank);
    places[peer] = peer * stride + (rank + peer) % 4;
    for (int i = 0; i < sent[peer]; ++i) input[places[peer] + i] = value(rank, peer, i);
    for (int i = 0; i < received[peer]; ++i) expected[places[peer] + i] = value(peer, rank, i);
  }
  const Array<int> send(input);
  const Array<int> recv(input.size(), -1);
  EXPECT_TRUE(route_of(recv, [&] {
                MPI_Alltoallv(send.data(), sent.data(), places.data(), MPI_INT, recv.data(),
                              received.data(), places.data(), MPI_INT, world);
              }).pipelined());
  EXPECT_TRUE(recv.read() == expected);
}

}  // namespace
}  // namespace gpucoll::test
