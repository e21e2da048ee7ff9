// Streamed steps with each of the conveyor's accumulators, on buffers that are off alignment.

#include <complex>

#include "engine/console.hpp"
#include "include/gpucoll.h"
#include "kernels/reduce/elements.hpp"
#include "tests/mpi/fixture.hpp"

namespace gpucoll::test {
namespace {

class Conveyor : public MpiTest {
 protected:
  static constexpr int kCount = 200'003;

  void SetUp() override {
    console_.force({GPUCOLL_ALGORITHM_ZERO_COPY, GPUCOLL_PROTOCOL_AUTO, 2, 1024});
  }

  void TearDown() override {
    const std::lock_guard lock(console_.process().mutex);
    console_.process().overrides.reset();
  }

  /// `value(rank, index)` gives the inputs, and `result(index)` what they must come to.
  template <class T, class Value, class Result>
  void check(MPI_Datatype type, MPI_Op op, Value value, Result result) {
    constexpr int kStep = alignof(T);
    for (const auto& [in, out] :
         {std::pair(0, 0), {kStep, kStep}, {kStep * 3, kStep * 3 + 16}, {kStep, 0}}) {
      const Array<std::byte> send(lay_out<T>(in, [&](int index) { return value(rank, index); }));
      const Array<std::byte> recv(lay_out<T>(out, [](int /*index*/) { return T{}; }));
      const auto call = [&, in = in, out = out] {
        MPI_Allreduce(send.data() + in, recv.data() + out, kCount, type, op, world);
      };
      // Only then are the buffers mapped.
      for (int use = 0; use < 3; ++use) call();
      recv.write(lay_out<T>(out, [](int /*index*/) { return T{}; }));
      EXPECT_TRUE(console_.watch(call).value().last_route.streams);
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

 private:
  /// With guards on both sides.
  template <class T, class Element>
  static std::vector<std::byte> lay_out(int offset, Element element) {
    std::vector bytes(offset + (kCount + 16) * sizeof(T), std::byte{0x5a});
    for (int index = 0; index < kCount; ++index) {
      const T made = element(index);
      std::memcpy(&bytes[offset + index * sizeof(T)], &made, sizeof made);
    }
    return bytes;
  }

  Console console_;
};

TEST_F(Conveyor, SumsAndAverages) {
  check_sum_and_average<Half>(gpucoll_float16());
  check_sum_and_average<Bfloat>(gpucoll_bfloat16());
  check_sum_and_average<float>(MPI_FLOAT);
  check_sum_and_average<double>(MPI_DOUBLE);
}

/// It is aligned to half its size, so the first aligned pack may begin in its middle.
TEST_F(Conveyor, CutsNoComplexNumberInTwo) {
  using Number = std::complex<double>;
  const auto value = [](int from, int index) { return Number(1 + index % 5, 1 + from); };
  check<Number>(MPI_C_DOUBLE_COMPLEX, MPI_PROD, value, [&](int index) {
    Number product = value(0, index);
    for (int from = 1; from < ranks; ++from) product *= value(from, index);
    return product;
  });
}

}  // namespace
}  // namespace gpucoll::test
