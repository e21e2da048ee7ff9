// Calls that other GPU collectives have got wrong.

#include <complex>
#include <numeric>

#include "tests/mpi/fixture.hpp"

namespace gpucoll::test {
namespace {

class Collectives : public MpiTest {};

TEST_F(Collectives, AllreduceKeepsItsPayloadOnTheDevice) { expect_allreduce(world, 10'000); }

TEST_F(Collectives, ReduceLocalRunsOnKernels) {
  const Array<float> one(1, 1);
  const Array<float> two(1, 2);
  MPI_Reduce_local(one.data(), two.data(), 1, MPI_FLOAT, MPI_SUM);
  EXPECT_EQ(two.read()[0], 3);
  EXPECT_EQ(path("reduce_local"), "kernels");
}

TEST_F(Collectives, ReduceScatterInPlaceLeavesEachPartAtTheStart) {
  std::vector<int> counts(ranks);
  for (int i = 0; i < ranks; ++i) counts[i] = std::array{1, 0, 3}.at(i % 3);
  std::vector<float> values(std::reduce(counts.begin(), counts.end()));
  for (size_t i = 0; i < values.size(); ++i) values[i] = own * static_cast<float>(i + 1);
  const Array<float> buffer(values);
  MPI_Reduce_scatter(MPI_IN_PLACE, buffer.data(), counts.data(), MPI_FLOAT, MPI_SUM, world);
  const int start = std::reduce(counts.begin(), counts.begin() + rank);
  for (int i = 0; i < counts[rank]; ++i) {
    EXPECT_EQ(buffer.read()[i], sum * static_cast<float>(start + i + 1));
  }
  EXPECT_EQ(path("reduce_scatter"), "kernels");
}

TEST_F(Collectives, ExscanSumsDoublesAndComplexNumbers) {
  const auto check = [&]<class T>(T unit, MPI_Datatype type) {
    const Array<T> send(1, unit * double{own});
    const Array<T> recv(1, T{});
    MPI_Exscan(send.data(), recv.data(), 1, type, MPI_SUM, world);
    EXPECT_EQ(recv.read()[0], unit * (rank * (rank + 1.0) / 2));
    EXPECT_EQ(path("exscan"), "kernels");
  };
  check(1.0, MPI_DOUBLE);
  check(std::complex(1.0, -2.0), MPI_C_DOUBLE_COMPLEX);
}

TEST_F(Collectives, ReduceIgnoresTheReceiveBufferOffTheRoot) {
  const Array<float> send(1000, own);
  const Array<float> recv(1000, 0);
  const Array<char> byte(1, 'x');
  for (void* ignored : std::array<void*, 2>{nullptr, byte.data()}) {
    recv.fill(0);
    MPI_Reduce(send.data(), rank == 0 ? recv.data() : ignored, 1000, MPI_FLOAT, MPI_SUM, 0, world);
    EXPECT_EQ(recv.read(), std::vector(1000, rank == 0 ? sum : 0));
    EXPECT_EQ(byte.read()[0], 'x');
    EXPECT_EQ(path("reduce"), "kernels");
  }
}

/// Each rank holds `kSide` rows of a matrix, with a gap after each row.
TEST_F(Collectives, AlltoallTransposesAMatrix) {
  constexpr int kSide = 200;
  const int pitch = kSide * ranks + 3;
  const auto matrix = [&](bool transposed) {
    std::vector<int> rows(size_t{kSide} * pitch, transposed ? -1 : -2);
    for (int i = 0; i < kSide * pitch; ++i) {
      const int row = rank * kSide + i / pitch;
      const int column = i % pitch;
      if (column < kSide * ranks)
        rows[i] = transposed ? column * pitch + row : row * pitch + column;
    }
    return rows;
  };
  const auto tile = [&](MPI_Aint inner, MPI_Aint outer) {
    std::array<MPI_Datatype, 3> types{};
    MPI_Type_create_hvector(kSide, 1, inner * MPI_Aint{sizeof(int)}, MPI_INT, types.data());
    MPI_Type_create_hvector(kSide, 1, outer * MPI_Aint{sizeof(int)}, types[0], &types[1]);
    MPI_Type_create_resized(types[1], 0, kSide * sizeof(int), &types[2]);
    MPI_Type_commit(&types[2]);
    MPI_Type_free(types.data());
    MPI_Type_free(&types[1]);
    return types[2];
  };
  MPI_Datatype by_rows = tile(1, pitch);
  MPI_Datatype by_columns = tile(pitch, 1);
  const Array<int> send(matrix(false));
  const Array<int> recv(size_t{kSide} * pitch, 0);
  // The later runs are zero-copy.
  for (int run = 0; run < 6; ++run) {
    recv.fill(-1);
    if (run % 2 == 1) std::swap(by_rows, by_columns);
    MPI_Alltoall(send.data(), 1, by_rows, recv.data(), 1, by_columns, world);
    EXPECT_TRUE(recv.read() == matrix(true)) << "run " << run;
  }
  EXPECT_EQ(path("alltoall"), "kernels");
  MPI_Type_free(&by_rows);
  MPI_Type_free(&by_columns);
}

TEST_F(Collectives, GathervTakesADerivedTypeOnlyAtTheRoot) {
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &spaced);
  MPI_Type_commit(&spaced);
  std::vector<int> displacements(ranks);
  std::iota(displacements.begin(), displacements.end(), 0);
  std::vector<int> expected(3 * static_cast<size_t>(ranks), -1);
  for (int i = 0; i < 3 * ranks && rank == 0; ++i) expected[i] = i % 3 == 1 ? -1 : i / 3 + 1;
  const Array<int> send(2, rank + 1);
  const Array<int> recv(expected.size(), -1);
  MPI_Gatherv(send.data(), 2, MPI_INT, recv.data(), std::vector(ranks, 1).data(),
              displacements.data(), spaced, 0, world);
  EXPECT_EQ(recv.read(), expected);
  EXPECT_EQ(path("gatherv"), "kernels");
  MPI_Type_free(&spaced);
}

TEST_F(Collectives, ARankWithNothingToMoveLeavesTheOthersOnKernels) {
  const int last = ranks - 1;
  std::vector counts(ranks, 1);
  std::vector<int> displacements(ranks);
  std::iota(displacements.begin(), displacements.end(), 0);
  counts[last] = 0;
  const Array<float> send(1, own);
  const Array<float> recv(last, 0);
  MPI_Gatherv(rank == last ? nullptr : send.data(), counts[rank], MPI_FLOAT,
              rank == 0 ? recv.data() : nullptr, counts.data(), displacements.data(), MPI_FLOAT, 0,
              world);
  EXPECT_EQ(recv.read().back(), rank == 0 ? last : 0);
  EXPECT_EQ(path("gatherv"), "kernels");
}

TEST_F(Collectives, BitwiseOrRunsOnKernels) {
  const Array<uint64_t> bits(1, uint64_t{1} << rank);
  MPI_Allreduce(MPI_IN_PLACE, bits.data(), 1, MPI_UINT64_T, MPI_BOR, world);
  EXPECT_EQ(bits.read()[0], (uint64_t{1} << ranks) - 1);
  EXPECT_EQ(path("allreduce"), "kernels");
}

TEST_F(Collectives, UnsignedLongsCompareAsUnsigned) {
  const Array<unsigned long> value(1, rank == 1 ? ULONG_MAX : 1);
  MPI_Allreduce(MPI_IN_PLACE, value.data(), 1, MPI_UNSIGNED_LONG, MPI_MAX, world);
  EXPECT_EQ(value.read()[0], ULONG_MAX);
}

TEST_F(Collectives, AUsersOperationIsAppliedInRankOrder) {
  const auto concatenate = [](void* first, void* second, int* /*count*/, MPI_Datatype* /*type*/) {
    auto& digits = *static_cast<long*>(second);
    digits = std::stol(std::to_string(*static_cast<long*>(first)) + std::to_string(digits));
  };
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(concatenate, 0, &op);
  const Array<long> digits(1, rank + 1);
  MPI_Allreduce(MPI_IN_PLACE, digits.data(), 1, MPI_LONG, op, world);
  EXPECT_EQ(std::to_string(digits.read()[0]), std::string("123456789").substr(0, ranks));
  EXPECT_EQ(path("allreduce"), "staged");
  MPI_Op_free(&op);
}

TEST_F(Collectives, LongDoubleIsStagedInPieces) {
  constexpr int kCount = 600'000;
  const Array<long double> values(kCount, own);
  MPI_Allreduce(MPI_IN_PLACE, values.data(), kCount, MPI_LONG_DOUBLE, MPI_SUM, world);
  EXPECT_TRUE(values.read() == std::vector<long double>(kCount, sum));
  EXPECT_EQ(path("allreduce"), "staged");
}

TEST_F(Collectives, MismatchedCallsAreAnErrorOnEveryRank) {
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  const Array<float> values(2, own);
  testing::internal::CaptureStderr();
  EXPECT_EQ(
      MPI_Allreduce(MPI_IN_PLACE, values.data(), rank == 1 ? 2 : 1, MPI_FLOAT, MPI_SUM, world),
      MPI_ERR_ARG);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("rank 1 called allreduce of 8 bytes"),
            std::string::npos);
  expect_allreduce(world);
}

}  // namespace
}  // namespace gpucoll::test
