// An average of floats neither underflows nor overflows, and weighs all ranks alike.

#include "tests/mpi/precision_fixture.hpp"

namespace gpucoll::test {
namespace {

/// Values of both signs: zero and the smallest numbers, infinity and the largest, and random ones
/// between. 8-bit floats saturate, so arithmetic never produces their infinity and it is left out.
std::vector<uint8_t> whole_range(const Format& format, size_t count) {
  const uint64_t top = format.largest() + (format.bytes > 1 ? 1 : 0);
  Draw draw({count});
  return format.lay_out(count, [&](size_t index) {
    const uint64_t near = index / 6 % 20;
    return std::array{near, top - near, draw.bits() % top}.at(index % 3) +
           index % 2 * format.sign();
  });
}

TEST_F(Precision, AnAverageOfEqualValuesIsThatValueOnEveryRoute) {
  settings().nvls = GPUCOLL_NVLS_EMULATE;
  each_algorithm([&](const std::string& name) {
    for (const Format& format : all_formats()) {
      for (const int count : {123, 70'000 / format.bytes + 1}) {
        const std::vector input = whole_range(format, count);
        EXPECT_TRUE(allreduce(input, count, format.type, gpucoll_avg(), Way::blocking, world) ==
                    input)
            << format.mantissa_bits << " bits, " << count << " elements";
        // The switch has no floats of 8 bits.
        const std::string taken = algorithm_of("allreduce");
        EXPECT_TRUE(taken.starts_with(name) || (name.starts_with("nvls") && format.bytes == 1))
            << taken;
      }
    }
  });
}

TEST_F(Precision, AnAverageOfEqualValuesIsThatValueInEveryFormOfCall) {
  set({{"algorithm", "ring"}});
  for (const Format& format : all_formats()) {
    const std::vector input = whole_range(format, 1001);
    for (const Way way : kWays) {
      take_statistics();
      EXPECT_TRUE(allreduce(input, 1001, format.type, gpucoll_avg(), way, world) == input)
          << format.mantissa_bits << " bits, way " << static_cast<int>(way);
      if (way >= Way::host) {
        EXPECT_TRUE(path("allreduce").starts_with("staged"));
      }
    }
  }
}

// The second run leaves out the last rank, which changes the divisor and makes the nodes unequal.
TEST_F(Precision, AnAverageWeighsAllRanksEqually) {
  settings().nvls = GPUCOLL_NVLS_EMULATE;
  constexpr int kBlock = 1500;
  // One rank holds each element's whole sum. Every other group of 64 overflows in the switch.
  const auto mean = [](int index) { return index / 64 % 2 == 0 ? 3.F : 1e37F; };
  const auto expect_means = [&](const Array<float>& buffer, int first, int count) {
    const std::vector values = buffer.read();
    int wrong = 0;
    for (int i = 0; i < count; ++i)
      wrong += std::abs(values[i] / mean(first + i) - 1) < 1e-6F ? 0 : 1;
    EXPECT_EQ(wrong, 0);
  };
  const auto check_all = [&](const std::string& name) {
    std::vector<float> input(kBlock * ranks);
    for (int i = rank; i < kBlock * ranks; i += ranks)
      input[i] = mean(i) * static_cast<float>(ranks);
    const Array<float> send(input);
    const Array<float> recv(input.size(), 0);
    MPI_Allreduce(send.data(), recv.data(), kBlock * ranks, MPI_FLOAT, gpucoll_avg(), world);
    EXPECT_TRUE(algorithm_of("allreduce").starts_with(name));
    expect_means(recv, 0, kBlock * ranks);
    recv.fill(0);
    MPI_Reduce(send.data(), recv.data(), kBlock * ranks, MPI_FLOAT, gpucoll_avg(), 1, world);
    expect_means(recv, 0, rank == 1 ? kBlock * ranks : 0);
    recv.fill(0);
    MPI_Reduce_scatter_block(send.data(), recv.data(), kBlock, MPI_FLOAT, gpucoll_avg(), world);
    expect_means(recv, kBlock * rank, kBlock);
    if (name != "tree" && !name.starts_with("collnet")) {
      EXPECT_TRUE(algorithm_of("reduce_scatter_block").starts_with(name));
    }
  };
  each_algorithm(check_all);

  MPI_Comm all = world;
  MPI_Comm_split(all, rank < ranks - 1 ? 0 : MPI_UNDEFINED, rank, &world);
  MPI_Comm_free(&all);
  if (--ranks > 2 && world != MPI_COMM_NULL) each_algorithm(check_all);
}

TEST_F(Precision, AStagedAverageDividesByTheRanksThatContribute) {
  const auto check_type = [&]<class T>(T unit, MPI_Datatype type) {
    const T all = static_cast<T>(ranks);
    std::vector values(2 * ranks, unit * all);
    MPI_Scan(MPI_IN_PLACE, values.data(), 2, type, gpucoll_avg(), world);
    EXPECT_EQ(values[1], unit * own);

    for (int i = 0; i < 2 * ranks; ++i) values[i] = unit * static_cast<T>(i);
    MPI_Reduce_scatter_block(MPI_IN_PLACE, values.data(), 2, type, gpucoll_avg(), world);
    EXPECT_EQ(values[1], unit * static_cast<T>(2 * rank + 1));

    // The first rank is a group by itself, and each group gets the other's average.
    MPI_Comm group = MPI_COMM_NULL;
    MPI_Comm both = MPI_COMM_NULL;
    MPI_Comm_split(world, rank == 0 ? 0 : 1, rank, &group);
    MPI_Intercomm_create(group, 0, world, rank == 0 ? 1 : 0, 0, &both);
    EXPECT_EQ(allreduce(std::vector(3, unit * (rank == 0 ? 3 : 5)), 3, type, gpucoll_avg(),
                        Way::blocking, both),
              std::vector(3, unit * (rank == 0 ? 5 : 3)));
    MPI_Comm_free(&both);
    MPI_Comm_free(&group);
  };
  check_type(std::numeric_limits<float>::denorm_min(), MPI_FLOAT);
  check_type(std::numeric_limits<double>::denorm_min(), MPI_DOUBLE);
}

}  // namespace
}  // namespace gpucoll::test
