// Short floats, averages, premultiplied sums and the reproducible mode, against double.

#include <utility>

#include "tests/mpi/precision_fixture.hpp"

namespace gpucoll::test {
namespace {

TEST_F(Precision, DirectSumsAndAveragesRoundOnce) {
  const auto mean = [&](const std::vector<double>& values) { return total(values) / ranks; };
  for (const Keys& keys :
       {Keys{{"algorithm", "one_shot"}}, Keys{{"algorithm", "direct"}, {"protocol", "ll128"}},
        Keys{{"algorithm", "direct"}, {"protocol", "simple"}},
        Keys{{"algorithm", "zero_copy"}, {"protocol", "auto"}, {"reproducible", "true"}}}) {
    set(keys);
    for (const Format& format : short_formats()) {
      for (const int count : {7, 20'011}) {
        for (const Way way : {Way::stream, Way::blocking}) {
          check(format, count, gpucoll_sum(), way, false, total);
          check(format, count, gpucoll_avg(), way, false, mean);
        }
      }
    }
  }
}

TEST_F(Precision, ShortFloatReductionsAreCloseToDoubleInEveryFormOfCall) {
  set({{"algorithm", "ring"}});
  for (const Format& format : short_formats()) {
    for (const Way way : kWays) {
      check(format, 3001, gpucoll_sum(), way, true, total);
      check(format, 3001, gpucoll_avg(), way, true,
            [&](const auto& values) { return total(values) / ranks; });
      check(format, 3001, gpucoll_min(), way, false,
            [](const auto& values) { return std::ranges::min(values); });
      check(format, 3001, gpucoll_max(), way, false,
            [](const auto& values) { return std::ranges::max(values); });
    }
  }
}

TEST_F(Precision, AProductOfBfloatsIsExactForPowersOfTwo) {
  constexpr uint16_t kTwo = 0x4000;
  for (const Way way : kWays) {
    EXPECT_EQ(allreduce(std::vector(9, kTwo), 9, gpucoll_bfloat16(), gpucoll_prod(), way, world),
              std::vector<uint16_t>(9, kTwo + (ranks - 1) * 0x80));
  }
}

TEST_F(Precision, ReduceSumsHalvesInMpiAndStreamCalls) {
  const Format half = short_formats()[0];
  constexpr uint16_t kOne = 0x3c00;
  const Array<uint16_t> send(16, kOne);
  const Array<uint16_t> recv(32, 0);
  EXPECT_OK(gpucoll_reduce(send.data(), recv.data(), 16, half.type, MPI_SUM, 1, world, stream));
  MPI_Reduce(send.data(), recv.data() + 16, 16, half.type, gpucoll_sum(), 1, world);
  for (const uint16_t& element : stream.read(recv)) {
    EXPECT_EQ(half.decode(reinterpret_cast<const uint8_t*>(&element)), rank == 1 ? ranks : 0);
  }
}

TEST_F(Precision, AnAverageOfIntegersDividesTheWholeSum) {
  const int expected = -(ranks * (ranks + 1) / 2) / ranks;
  for (const char* algorithm : {"auto", "ring"}) {
    set({{"algorithm", algorithm}});
    for (const int count : {5, 200'003}) {
      for (const Way way : kWays) {
        EXPECT_TRUE(allreduce(std::vector(count, -rank - 1), count, MPI_INT, gpucoll_avg(), way,
                              world) == std::vector(count, expected));
      }
    }
  }
}

TEST_F(Precision, APremultipliedSumUsesEachRanksOwnFactor) {
  settings().nvls = GPUCOLL_NVLS_EMULATE;
  float scalar = own;
  const Array<float> on_device(1, 0);
  std::array<MPI_Op, 2> ops{};
  EXPECT_OK(gpucoll_premul_sum(&scalar, MPI_FLOAT, GPUCOLL_SCALAR_ON_HOST, ops.data()));
  EXPECT_OK(gpucoll_premul_sum(on_device.data(), MPI_FLOAT, GPUCOLL_SCALAR_ON_DEVICE, &ops[1]));
  on_device.fill(std::exchange(scalar, 0));
  const float squares = sum * static_cast<float>(2 * ranks + 1) / 3;
  for (const char* algorithm : {"auto", "ring", "tree", "logarithmic", "nvls"}) {
    set({{"algorithm", algorithm}});
    for (const int count : {5, 100'003}) {
      for (const Way way : kWays) {
        EXPECT_TRUE(allreduce(std::vector(count, own), count, MPI_FLOAT,
                              ops.at(count % 2 == static_cast<int>(way) % 2 ? 0 : 1), way,
                              world) == std::vector(count, squares))
            << algorithm << ", " << count << ", way " << static_cast<int>(way);
      }
    }
  }
  const Array<float> buffer(3 * ranks, own);
  MPI_Reduce_scatter_block(MPI_IN_PLACE, buffer.data(), 3, MPI_FLOAT, ops[1], world);
  EXPECT_EQ(buffer.read()[2], squares);
  buffer.fill(own);
  EXPECT_OK(
      gpucoll_allreduce(MPI_IN_PLACE, buffer.data(), 3, MPI_FLOAT, ops[0], MPI_COMM_SELF, stream));
  EXPECT_EQ(stream.read(buffer)[2], own * own);
  EXPECT_EQ(gpucoll_allreduce(MPI_IN_PLACE, buffer.data(), 1, MPI_INT, ops[0], world, stream),
            GPUCOLL_ERR_ARGUMENT);
  EXPECT_EQ(gpucoll_premul_sum(&scalar, MPI_FLOAT, GPUCOLL_SCALAR_ON_DEVICE, ops.data()),
            GPUCOLL_ERR_ARGUMENT);
  for (MPI_Op& op : ops) MPI_Op_free(&op);
}

// The expected bits are those of a sum in rank order, so they hold on any layout of the ranks.
TEST_F(Precision, ValuesThatCancelGiveTheSameBitsInOneMessageAndInTen) {
  constexpr int kCount = 100'000;
  std::vector<float> input;
  std::vector<float> expected(kCount);
  for (int other = 0; other < ranks; ++other) {
    Draw draw({static_cast<uint64_t>(other)});
    for (int i = 0; i < kCount; ++i) {
      const float value = draw.among({1e8F, -1e8F, 1.F, 0.3F});
      expected[i] += value;
      if (other == rank) input.push_back(value);
    }
  }
  settings().nvls = GPUCOLL_NVLS_EMULATE;
  set({{"algorithm", "ring"}});
  if (ranks > 2) {
    EXPECT_FALSE(allreduce(input, kCount, MPI_FLOAT, MPI_SUM, Way::blocking, world) == expected);
  }

  for (const char* algorithm : {"auto", "ring", "two_shot", "nvls"}) {
    for (const char* protocol : {"simple", "ll"}) {
      set({{"reproducible", "true"}, {"algorithm", algorithm}, {"protocol", protocol}});
      EXPECT_TRUE(allreduce(input, kCount, MPI_FLOAT, MPI_SUM, Way::blocking, world) == expected)
          << algorithm;
      const Array<float> tenths(input);
      for (int first = 0; first < kCount; first += kCount / 10) {
        EXPECT_OK(gpucoll_allreduce(MPI_IN_PLACE, tenths.data() + first, kCount / 10, MPI_FLOAT,
                                    MPI_SUM, world, stream));
      }
      EXPECT_TRUE(stream.read(tenths) == expected) << algorithm;
    }
  }
}

using Chain = Precision;

// This test needs more ranks than one step can have sources.
TEST_F(Chain, AReproducibleSumOfManyRanksKeepsRankOrder) {
  const auto value_of = [](int other) { return std::array{1e8F, 1.F, -1e8F, 0.3F}.at(other % 4); };
  float expected = 0;
  for (int other = 0; other < ranks; ++other) expected += value_of(other);
  // Each rank passes on the mean so far.
  float mean = 0;
  for (int other = 0; other < ranks; ++other)
    mean = (static_cast<float>(double{mean} * other) + value_of(other)) /
           static_cast<float>(other + 1);
  set({{"reproducible", "true"}});
  for (const Way way : {Way::blocking, Way::stream}) {
    const std::vector input(9000, value_of(rank));
    EXPECT_EQ(allreduce(input, 9000, MPI_FLOAT, MPI_SUM, way, world), std::vector(9000, expected));
    EXPECT_EQ(allreduce(input, 9000, MPI_FLOAT, gpucoll_avg(), way, world),
              std::vector(9000, mean));
  }
  EXPECT_TRUE(paths_of(take_statistics(), "allreduce").starts_with("ring"));
}

}  // namespace
}  // namespace gpucoll::test
