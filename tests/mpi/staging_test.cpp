// Calls that are staged through host memory: buffers in several places, and failures.

#include <cmath>
#include <list>
#include <numeric>

#include "tests/mpi/fixture.hpp"
#include "tools/forms.hpp"

namespace gpucoll::test {
namespace {

constexpr std::array kForms = {Form::blocking, Form::nonblocking, Form::persistent};

/// Runs a call, made with `GPUCOLL_MPI`, to its end. Returns its error class.
template <class Call>
int complete(Form form, Call call) {
  MPI_Request request = MPI_REQUEST_NULL;
  int error = call(&request);
  if (error == MPI_SUCCESS && form == Form::persistent) error = MPI_Start(&request);
  if (error == MPI_SUCCESS) error = MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(*MPI-Checker)
  if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  MPI_Error_class(error, &error);
  return error;
}

/// A datatype for MPI_BOTTOM, made from pairs of an address and a number of integers.
class AbsoluteType {
 public:
  explicit AbsoluteType(const std::vector<std::pair<const int*, int>>& arrays) {
    std::vector<MPI_Aint> addresses;
    std::vector<int> lengths;
    for (const auto& [data, length] : arrays) {
      MPI_Get_address(data, &addresses.emplace_back());
      lengths.push_back(length);
    }
    MPI_Type_create_hindexed(static_cast<int>(arrays.size()), lengths.data(), addresses.data(),
                             MPI_INT, &handle);
    MPI_Type_commit(&handle);
  }

  ~AbsoluteType() { MPI_Type_free(&handle); }
  AbsoluteType(const AbsoluteType&) = delete;
  AbsoluteType& operator=(const AbsoluteType&) = delete;

  MPI_Datatype handle = MPI_DATATYPE_NULL;
};

class Scattered : public MpiTest {};

// The lowest address is in static data, the highest on the stack, and the device's lie between.
TEST_F(Scattered, ATypeMayJoinHostAndDeviceMemory) {
  static std::array<int, 3> header;
  for (const Form form : kForms) {
    for (const bool with_trailer : {false, true}) {
      header.fill(rank == 0 ? 7 : -1);
      std::array<int, 2> trailer{};
      trailer.fill(rank == 0 || !with_trailer ? 9 : -1);
      const Array<int> payload(1000, rank == 0 ? 8 : -1);
      const AbsoluteType type(
          {{header.data(), 3}, {payload.data(), 1000}, {trailer.data(), with_trailer ? 2 : 0}});
      EXPECT_EQ(complete(form,
                         [&](MPI_Request* request) {
                           return GPUCOLL_MPI(form, request, Bcast, bcast, MPI_BOTTOM, 1,
                                              type.handle, 0, world);
                         }),
                MPI_SUCCESS);
      EXPECT_EQ(header, (std::array{7, 7, 7}));
      EXPECT_EQ(payload.read(), std::vector(1000, 8));
      EXPECT_EQ(trailer, (std::array{9, 9}));
    }
  }
}

TEST_F(Scattered, EachTypeOfAnAlltoallwMayJoinHostAndDeviceMemory) {
  std::vector<int> headers(ranks, rank);
  const Array<int> payloads(10 * ranks, 100 + rank);
  std::list<AbsoluteType> owned;
  std::vector<MPI_Datatype> types;
  for (int peer = 0; peer < ranks; ++peer) {
    const std::vector<std::pair<const int*, int>> arrays = {{payloads.data() + 10 * peer, 10},
                                                            {&headers[peer], 1}};
    types.push_back(owned.emplace_back(arrays).handle);
  }
  const std::vector counts(ranks, 1);
  const std::vector zeros(ranks, 0);
  const std::vector ints(ranks, MPI_INT);
  const std::vector lengths(ranks, 11);
  std::vector<int> places(ranks);
  for (int peer = 0; peer < ranks; ++peer) places[peer] = 11 * peer * static_cast<int>(sizeof(int));
  const Array<int> recv(11 * ranks, -1);
  MPI_Alltoallw(MPI_BOTTOM, counts.data(), zeros.data(), types.data(), recv.data(), lengths.data(),
                places.data(), ints.data(), world);
  const std::vector result = recv.read();
  for (int i = 0; i < 11 * ranks; ++i) EXPECT_EQ(result[i], i / 11 + (i % 11 < 10 ? 100 : 0)) << i;

  // The reverse exchange returns each rank's own values.
  std::ranges::fill(headers, -1);
  payloads.fill(-1);
  MPI_Alltoallw(recv.data(), lengths.data(), places.data(), ints.data(), MPI_BOTTOM, counts.data(),
                zeros.data(), types.data(), world);
  EXPECT_EQ(headers, std::vector(ranks, rank));
  EXPECT_EQ(payloads.read(), std::vector(10 * ranks, 100 + rank));
}

// On a GPU, arrays of these lengths lie back to back, and the type then has no gap.
TEST_F(Scattered, ATypeMayJoinSeveralAllocations) {
  for (const bool with_host_root : {false, true}) {
    for (const int length : {1000, 1024, 1 << 20}) {
      std::vector<Array<int>> arrays;
      std::vector<std::pair<const int*, int>> parts;
      const Memory kind = with_host_root && rank == 0 ? Memory::host : Memory::device;
      for (int i = 0; i < 3; ++i) arrays.emplace_back(length, -1, kind);
      std::ranges::sort(arrays, {}, &Array<int>::data);
      for (int i = 0; i < 3; ++i) {
        if (rank == 0) arrays[i].fill(i);
        parts.emplace_back(arrays[i].data(), length);
      }
      MPI_Bcast(MPI_BOTTOM, 1, AbsoluteType(parts).handle, 0, world);
      for (int i = 0; i < 3; ++i) EXPECT_TRUE(arrays[i].read() == std::vector(length, i));
      EXPECT_EQ(path("bcast"), !with_host_root ? "kernels" : rank == 0 ? "stock" : "staged");
    }
  }
}

// Each type has 1 MiB and the extent of one element, as when a matrix is cut into blocks. Packed
// types with the same displacements would span more than the address space, from below zero.
TEST_F(Scattered, DisplacementsMayBeFarLargerThanTheirPackedPieces) {
  constexpr int kLength = 1 << 18;
  constexpr int kFar = 1 << 30;
  const Memory kind = rank == 0 ? Memory::device : Memory::host;
  std::vector<int> values(size_t{2} * kLength * ranks);
  std::iota(values.begin(), values.end(), 0);
  const Array<int> all(values, kind);
  const Array<int> mine(kLength, -1, kind);
  MPI_Datatype every_other = MPI_DATATYPE_NULL;
  MPI_Datatype block = MPI_DATATYPE_NULL;
  MPI_Type_vector(kLength, 1, 2, MPI_INT, &every_other);
  MPI_Type_create_resized(every_other, 0, sizeof(int), &block);
  MPI_Type_commit(&block);
  std::vector<int> displacements(ranks);
  for (int i = 0; i < ranks; ++i) displacements[i] = 2 * kLength * i - kFar;
  const uintptr_t origin = reinterpret_cast<uintptr_t>(all.data()) + sizeof(int) * kFar;
  MPI_Scatterv(reinterpret_cast<void*>(origin), std::vector(ranks, 1).data(), displacements.data(),
               block, mine.data(), kLength, MPI_INT, 0, world);
  std::vector<int> expected(kLength);
  for (int i = 0; i < kLength; ++i) expected[i] = 2 * (kLength * rank + i);
  EXPECT_TRUE(mine.read() == expected);
  EXPECT_EQ(path("scatterv"), rank == 0 ? "staged" : "stock");
  for (MPI_Datatype* type : {&every_other, &block}) MPI_Type_free(type);
}

class StagedArithmetic : public MpiTest {
 protected:
  void SetUp() override {
    inject(GPUCOLL_FAULT_MAP_AND_PIN);
    testing::internal::CaptureStderr();
  }

  void TearDown() override { testing::internal::GetCapturedStderr(); }
};

// Element i is NaN on rank i. Open MPI's own result would depend on the order of the operands.
TEST_F(StagedArithmetic, MinimaAndMaximaFollowTheKernelsRules) {
  struct Located {
    double value;
    int index;
  };
  for (const Form form : kForms) {
    std::vector<float> numbers(ranks, own);
    std::vector<Located> pairs(ranks, {own, rank});
    pairs[rank].value = numbers[rank] = NAN;
    const Array<float> values(numbers);
    const Array<Located> located(pairs);
    const Array<MPI_Offset> offsets(1, rank == 0 ? 1 : -1);
    const auto allreduce = [&](void* data, int count, MPI_Datatype type, MPI_Op op) {
      complete(form, [&](MPI_Request* request) {
        return GPUCOLL_MPI(form, request, Allreduce, allreduce, MPI_IN_PLACE, data, count, type, op,
                           world);
      });
    };
    allreduce(values.data(), ranks, MPI_FLOAT, MPI_MIN);
    allreduce(located.data(), ranks, MPI_DOUBLE_INT, MPI_MAXLOC);
    allreduce(offsets.data(), 1, MPI_OFFSET, MPI_MIN);
    for (int i = 0; i < ranks; ++i) {
      EXPECT_TRUE(std::isnan(values.read()[i])) << i;
      EXPECT_TRUE(std::isnan(located.read()[i].value)) << i;
      EXPECT_EQ(located.read()[i].index, i);
    }
    EXPECT_EQ(offsets.read()[0], -1);
  }
  EXPECT_EQ(path("allreduce"), "staged");
}

/// Kernels cannot add long doubles, so all ranks stage these calls.
class StagedFailures : public MpiTest {
 protected:
  void SetUp() override {
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    // Open MPI 4.1 gives a collective request's error to MPI_COMM_WORLD's handler.
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    expect_later_calls_in_step();
    testing::internal::CaptureStderr();
  }

  void TearDown() override {
    testing::internal::GetCapturedStderr();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  }

  int add_up(Form form, long double* values, int count) {
    return complete(form, [&](MPI_Request* request) {
      return GPUCOLL_MPI(form, request, Allreduce, allreduce, MPI_IN_PLACE, values, count,
                         MPI_LONG_DOUBLE, MPI_SUM, world);
    });
  }

  void expect_later_calls_in_step() {
    for (const Form form : kForms) {
      const Array<long double> values(2, ++calls_);
      EXPECT_EQ(add_up(form, values.data(), 2), MPI_SUCCESS);
      EXPECT_EQ(values.read()[1], calls_ * ranks);
    }
    EXPECT_EQ(path("allreduce"), "staged");
  }

 private:
  int calls_ = 0;
};

// Rank 0 enters the call after all others have given up.
TEST_F(StagedFailures, ATimeoutReachesAllRanks) {
  for (const Form form : kForms) {
    const Array<long double> values(2, -1);
    settings().timeout = rank == ranks - 1 ? 1 : 0;
    for (int other = 1; rank == 0 && other < ranks; ++other)
      MPI_Recv(nullptr, 0, MPI_BYTE, other, 0, world, MPI_STATUS_IGNORE);
    EXPECT_EQ(add_up(form, values.data(), 2), MPI_ERR_OTHER);
    if (rank != 0) MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, world);
    settings().timeout = 0;
    expect_later_calls_in_step();
  }
}

TEST_F(StagedFailures, OneRanksBadCountReachesAllRanks) {
  for (const Form form : kForms) {
    const Array<long double> values(rank == 1 ? 1000 : 1'000'000, -1);
    EXPECT_EQ(add_up(form, values.data(), 1'000'000), MPI_ERR_ARG);
    expect_later_calls_in_step();
  }
}

/// Open MPI's own collectives get these calls wrong. Small calls on mixed buffers are staged.
class StockFaults : public MpiTest {};

TEST_F(StockFaults, APeriodicDimensionOfOneOrTwoRanksKeepsItsDirections) {
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm grid = MPI_COMM_NULL;
  MPI_Comm_split(world, rank / 2, 0, &pair);
  const std::array sizes = {std::min(2, ranks - rank / 2 * 2), 1};
  const std::array periodic = {1, 1};
  MPI_Cart_create(pair, 2, sizes.data(), periodic.data(), 0, &grid);
  const int own = 10 * rank;
  const int other = sizes[0] == 2 ? 10 * (rank ^ 1) : own;
  const std::vector sent = {own, own + 1, own + 2, own + 3};
  for (const Form form : kForms) {
    for (const Memory kind : {Memory::host, Memory::device}) {
      const Array<int> received(4, -1, rank % 2 == 0 ? kind : Memory::host);
      EXPECT_EQ(complete(form,
                         [&](MPI_Request* request) {
                           return GPUCOLL_MPI(form, request, Neighbor_alltoall, neighbor_alltoall,
                                              sent.data(), 1, MPI_INT, received.data(), 1, MPI_INT,
                                              grid);
                         }),
                MPI_SUCCESS);
      EXPECT_EQ(received.read(), (std::vector{other + 1, other, own + 3, own + 2}));
    }
  }
  MPI_Comm_free(&grid);
  MPI_Comm_free(&pair);
}

TEST_F(StockFaults, AlltoallwOnOneRankCountsItsDisplacementsInBytes) {
  const std::array sent = {1, 2, 3, 4, 5};
  const int count = 1;
  const int displacement = sizeof(int);
  MPI_Datatype type = MPI_INT;
  for (const Memory kind : {Memory::host, Memory::device}) {
    const Array<int> received(5, 0, kind);
    MPI_Alltoallw(sent.data(), &count, &displacement, &type, received.data(), &count, &displacement,
                  &type, MPI_COMM_SELF);
    EXPECT_EQ(received.read(), (std::vector{0, 2, 0, 0, 0}));
  }
}

// Ranks 0 and 1 exchange nothing. The other blocks are too large for Open MPI to send eagerly.
TEST_F(StockFaults, AnEmptyBlockSpoilsNoOtherInAnAlltoallvInPlace) {
  constexpr int kCount = 50'000;
  std::vector counts(ranks, kCount);
  if (rank < 2 && ranks > 1) counts[1 - rank] = 0;
  std::vector<int> displacements;
  std::vector<int> sent;
  std::vector<int> expected;
  for (int peer = 0; peer < ranks; ++peer) {
    displacements.push_back(static_cast<int>(sent.size()));
    sent.insert(sent.end(), counts[peer], 100 * rank + peer);
    expected.insert(expected.end(), counts[peer], 100 * peer + rank);
  }
  for (const Form form : kForms) {
    std::vector values = sent;
    EXPECT_EQ(complete(form,
                       [&](MPI_Request* request) {
                         return GPUCOLL_MPI(form, request, Alltoallv, alltoallv, MPI_IN_PLACE,
                                            nullptr, nullptr, MPI_DATATYPE_NULL, values.data(),
                                            counts.data(), displacements.data(), MPI_INT, world);
                       }),
              MPI_SUCCESS);
    EXPECT_TRUE(values == expected);
  }
}

TEST_F(StockFaults, ARankWithoutDataStaysInStepAfterAnAlltoallvInPlace) {
  std::vector counts(ranks, rank == 0 ? 0 : 1);
  counts[0] = 0;
  std::vector<int> displacements(ranks);
  std::iota(displacements.begin(), displacements.end(), 0);
  std::vector values(ranks, rank);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ialltoallv(MPI_IN_PLACE, nullptr, nullptr, MPI_DATATYPE_NULL, values.data(), counts.data(),
                 displacements.data(), MPI_INT, world, &request);
  wait(request);
  MPI_Iallreduce(MPI_IN_PLACE, &values.back(), 1, MPI_INT, MPI_SUM, world, &request);
  wait(request);
  EXPECT_EQ(values.back(), (ranks - 1) * (ranks - 1));
}

}  // namespace
}  // namespace gpucoll::test
