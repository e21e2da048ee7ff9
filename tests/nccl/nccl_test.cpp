// libgpucoll-nccl, through NCCL's interface alone.

#include <arpa/inet.h>

#include <deque>
#include <filesystem>
#include <fstream>

#include "tests/nccl/ranks.hpp"
#include "tests/support/tap.hpp"
#include "util/descriptor.hpp"

namespace gpucoll::test {
namespace {

using Values = std::vector<int>;

Values values_of(size_t count, const std::function<int(int index)>& value) {
  Values values(count);
  for (int index = 0; int& one : values) one = value(index++);
  return values;
}

/// Checks each collective with blocks of `count`, out of place and in place.
void check_collectives(ncclComm_t comm, int count) {
  int rank = -1;
  int size = 0;
  EXPECT_OK(ncclCommUserRank(comm, &rank));
  EXPECT_OK(ncclCommCount(comm, &size));
  const int root = size / 2;
  const int own = rank * count;
  const auto input = [](int from, int index) { return 1000 * from + index % 997; };
  const auto sum = [&](int index) { return 500 * size * (size - 1) + size * (index % 997); };
  for (const bool in_place : {false, true}) {
    // The input lies at `from` and the result at `to`, if they share an array.
    const auto check = [&](const char* name, int from, int to, const Values& expected, auto call) {
      const Array send(
          values_of(size * count, [&](int i) { return input(rank, i - (in_place ? from : 0)); }));
      const Array other(Values(size * count, -1));
      const Array<int>& recv = in_place ? send : other;
      if (!in_place) from = to = 0;
      EXPECT_OK(call(send.at(from), recv.at(to))) << name;
      const Values result = recv.read();
      EXPECT_TRUE(std::equal(expected.begin(), expected.end(), result.begin() + to))
          << name << " of " << count << (in_place ? " in place" : "") << " on rank " << rank;
    };
    const Values gathered =
        values_of(size * count, [&](int i) { return input(i / count, i % count); });
    check("allreduce", 0, 0, values_of(count, sum), [&](int* send, int* recv) {
      return ncclAllReduce(send, recv, count, ncclInt32, ncclSum, comm, nullptr);
    });
    check("reduce", 0, 0, values_of(rank == root ? count : 0, sum), [&](int* send, int* recv) {
      return ncclReduce(send, rank == root ? recv : nullptr, count, ncclInt32, ncclSum, root, comm,
                        nullptr);
    });
    check("reduce_scatter", 0, own, values_of(count, [&](int i) { return sum(own + i); }),
          [&](int* send, int* recv) {
            return ncclReduceScatter(send, recv, count, ncclInt32, ncclSum, comm, nullptr);
          });
    check("broadcast", 0, 0, values_of(count, std::bind_front(input, root)),
          [&](int* send, int* recv) {
            return in_place ? ncclBcast(recv, count, ncclInt32, root, comm, nullptr)
                            : ncclBroadcast(rank == root ? send : nullptr, recv, count, ncclInt32,
                                            root, comm, nullptr);
          });
    check("allgather", own, 0, gathered, [&](int* send, int* recv) {
      return ncclAllGather(send, recv, count, ncclInt32, comm, nullptr);
    });
    check("gather", own, 0, rank == root ? gathered : Values(), [&](int* send, int* recv) {
      return ncclGather(send, rank == root ? recv : nullptr, count, ncclInt32, root, comm, nullptr);
    });
    check("scatter", 0, own, values_of(count, [&](int i) { return input(root, own + i); }),
          [&](int* send, int* recv) {
            return ncclScatter(rank == root ? send : nullptr, recv, count, ncclInt32, root, comm,
                               nullptr);
          });
    check("alltoall", 0, 0,
          values_of(size * count, [&](int i) { return input(i / count, own + i % count); }),
          [&](int* send, int* recv) {
            return ncclAlltoAll(send, recv, count, ncclInt32, comm, nullptr);
          });
    if (in_place) continue;
    const int left = (rank + size - 1) % size;
    check("send and receive", 0, 0, values_of(count, std::bind_front(input, left)),
          [&](int* send, int* recv) {
            ncclGroupStart();
            ncclSend(send, count, ncclInt32, (rank + 1) % size, comm, nullptr);
            ncclRecv(recv, count, ncclInt32, left, comm, nullptr);
            return ncclGroupEnd();
          });
  }
}

/// Of two ranks, one has the number 2 and the other 6. `bits` holds 2, 4, 6, 8, 10 and 12.
template <class T>
void check_type(ncclComm_t comm, int rank, ncclDataType_t type, const std::vector<T>& bits) {
  const auto number = [&](int value) { return bits[value / 2 - 1]; };
  // The premultiplied sum is 2 * 2 + 6 * 0, or 4.
  T factor = rank == 0 ? number(2) : T{};
  const Array on_device(std::vector{factor});
  ncclRedOp_t immediate = ncclSum;
  ncclRedOp_t resident = ncclSum;
  EXPECT_OK(ncclRedOpCreatePreMulSum(&immediate, &factor, type, ncclScalarHostImmediate, comm));
  EXPECT_OK(ncclRedOpCreatePreMulSum(&resident, on_device.at(), type, ncclScalarDevice, comm));
  for (const auto& [op, expected] : {std::pair{ncclSum, 8},
                                     {ncclProd, 12},
                                     {ncclMax, 6},
                                     {ncclMin, 2},
                                     {ncclAvg, 4},
                                     {immediate, 4},
                                     {resident, 4}}) {
    const Array data(std::vector<T>(5, number(rank == 0 ? 2 : 6)));
    EXPECT_OK(ncclAllReduce(data.at(), data.at(), 5, type, op, comm, nullptr));
    EXPECT_TRUE(data.read() == std::vector<T>(5, number(expected)))
        << "type " << type << ", op " << op;
  }
  // The largest of 2 and a number with all bits set shows whether the type has a sign.
  if constexpr (std::is_integral_v<T>) {
    const T ones = static_cast<T>(-1);
    const Array data(std::vector{rank == 0 ? number(2) : ones});
    EXPECT_OK(ncclAllReduce(data.at(), data.at(), 1, type, ncclMax, comm, nullptr));
    if (type <= ncclUint64) {
      EXPECT_EQ(data.read()[0], std::max(number(2), ones));
    }
  }
  EXPECT_OK(ncclRedOpDestroy(immediate, comm));
  EXPECT_OK(ncclRedOpDestroy(resident, comm));
}

class Ranks : public testing::TestWithParam<Launch> {};

TEST_P(Ranks, RunEveryCollective) {
  for (const int size : {1, 4}) {
    with_comm(GetParam(), size, [](ncclComm_t comm, int) {
      for (const int count : {3, 70'001}) check_collectives(comm, count);
      EXPECT_OK(ncclAllReduce(nullptr, nullptr, 0, ncclInt8, ncclSum, comm, nullptr));
    });
  }
}

TEST_P(Ranks, HaveEveryTypeAndOperation) {
  with_comm(GetParam(), 2, [](ncclComm_t comm, int rank) {
    check_type<int8_t>(comm, rank, ncclInt8, {2, 4, 6, 8, 10, 12});
    check_type<uint8_t>(comm, rank, ncclUint8, {2, 4, 6, 8, 10, 12});
    check_type<int32_t>(comm, rank, ncclInt32, {2, 4, 6, 8, 10, 12});
    check_type<uint32_t>(comm, rank, ncclUint32, {2, 4, 6, 8, 10, 12});
    check_type<int64_t>(comm, rank, ncclInt64, {2, 4, 6, 8, 10, 12});
    check_type<uint64_t>(comm, rank, ncclUint64, {2, 4, 6, 8, 10, 12});
    check_type<float>(comm, rank, ncclFloat32, {2, 4, 6, 8, 10, 12});
    check_type<double>(comm, rank, ncclFloat64, {2, 4, 6, 8, 10, 12});
    check_type<uint16_t>(comm, rank, ncclFloat16, {0x4000, 0x4400, 0x4600, 0x4800, 0x4900, 0x4a00});
    check_type<uint16_t>(comm, rank, ncclBfloat16,
                         {0x4000, 0x4080, 0x40c0, 0x4100, 0x4120, 0x4140});
    check_type<uint8_t>(comm, rank, ncclFloat8e4m3, {0x40, 0x48, 0x4c, 0x50, 0x52, 0x54});
    check_type<uint8_t>(comm, rank, ncclFloat8e5m2, {0x40, 0x44, 0x46, 0x48, 0x49, 0x4a});
  });
}

TEST_P(Ranks, UseWindows) {
  constexpr int kCount = 1 << 20;
  with_comm(GetParam(), 3, [&](ncclComm_t comm, int rank) {
    const Array data(values_of(2 * kCount, [&](int i) { return rank + i; }));
    ncclWindow_t window = nullptr;
    void* handle = nullptr;
    void* base = nullptr;
    EXPECT_OK(
        ncclCommWindowRegister(comm, data.at(), data.bytes(), &window, NCCL_WIN_COLL_SYMMETRIC));
    if (rank == 1) {
      EXPECT_OK(ncclCommRegister(comm, data.at(), 4, &handle)) << "waits for no other rank";
    }
    EXPECT_OK(ncclWinGetUserPtr(comm, window, &base));
    EXPECT_EQ(base, data.at());
    EXPECT_OK(ncclAllReduce(data.at(), data.at(), kCount, ncclInt32, ncclSum, comm, nullptr));
    EXPECT_OK(ncclBroadcast(data.at(), data.at(kCount), kCount, ncclInt32, 1, comm, nullptr));
    EXPECT_TRUE(data.read() == values_of(2 * kCount, [&](int i) { return 3 + 3 * (i % kCount); }));
    EXPECT_OK(ncclCommDeregister(comm, handle));
    EXPECT_OK(ncclCommWindowDeregister(comm, window));
    EXPECT_EQ(ncclCommWindowDeregister(comm, window), ncclInvalidArgument);
  });
}

TEST_P(Ranks, SplitAndShrink) {
  for (const int shares : {0, 1}) {
    ncclConfig_t config = blank_config();
    config.splitShare = config.shrinkShare = shares;
    const auto body = [](ncclComm_t& comm, int rank) {
      ncclComm_t half = nullptr;
      ncclComm_t twin = nullptr;
      ncclComm_t few = nullptr;
      int place = -1;
      ASSERT_OK(ncclCommSplit(comm, rank % 2, -rank, &half, nullptr));
      ASSERT_OK(ncclCommSplit(comm, rank % 2, -rank, &twin, nullptr));
      ASSERT_OK(ncclCommSplit(comm, rank == 0 ? NCCL_SPLIT_NOCOLOR : 7, 0, &few, nullptr));
      EXPECT_EQ(few == nullptr, rank == 0);
      EXPECT_OK(ncclCommDestroy(std::exchange(comm, nullptr)));
      EXPECT_OK(ncclCommUserRank(half, &place));
      EXPECT_EQ(place, 1 - rank / 2);
      for (ncclComm_t child : {half, twin}) EXPECT_EQ(sum_over(child, rank), rank % 2 == 0 ? 2 : 4);
      if (int second = 1; rank == 1 || rank == 3) {
        ASSERT_OK(ncclCommShrink(few, &second, 1, &comm, nullptr, NCCL_SHRINK_DEFAULT));
        EXPECT_EQ(sum_over(comm, rank), 4);
      }
      for (ncclComm_t child : {half, twin, few}) EXPECT_OK(ncclCommDestroy(child));
    };
    with_comm(GetParam(), 4, body, config);
  }
}

TEST_P(Ranks, LearnOfAnAbortAndGoOnWithoutThatRank) {
  with_comm(GetParam(), 3, [](ncclComm_t& comm, int rank) {
    EXPECT_EQ(sum_over(comm, 1), 3);
    const Array data(Values(100));
    if (rank == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      EXPECT_OK(ncclCommAbort(std::exchange(comm, nullptr)));
      return;
    }
    // This call waits for rank 0, unless the abort has come first.
    ncclAllReduce(data.at(), data.at(), 100, ncclInt32, ncclSum, comm, nullptr);
    EXPECT_EQ(await_change(comm, ncclSuccess), ncclRemoteError);
    ncclComm_t rest = nullptr;
    int gone = 0;
    ASSERT_OK(ncclCommShrink(comm, &gone, 1, &rest, nullptr, NCCL_SHRINK_ABORT));
    EXPECT_EQ(sum_over(rest, rank), 3);
    EXPECT_OK(ncclCommDestroy(rest));
  });
}

INSTANTIATE_TEST_SUITE_P(Threads, Ranks, testing::Values(Launch::threads));
INSTANTIATE_TEST_SUITE_P(Processes, Ranks, testing::Values(Launch::processes));

/// The parent reaps rank 0 at once, so the others see that its process is gone.
TEST(Exits, OnlyADeathIsAnError) {
  for (const bool dies : {false, true}) {
    with_comm(Launch::processes, 3, [&](ncclComm_t comm, int rank) {
      EXPECT_EQ(sum_over(comm, 1), 3);
      if (rank == 0) dies ? _exit(0) : std::exit(0);
      if (dies) {
        EXPECT_REFUSED(await_change(comm, ncclSuccess), ncclRemoteError, "rank 0 on");
        return;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(400));
      const Array data(std::vector{rank});
      EXPECT_OK(rank == 1 ? ncclSend(data.at(), 1, ncclInt32, 2, comm, nullptr)
                          : ncclRecv(data.at(), 1, ncclInt32, 1, comm, nullptr));
      EXPECT_EQ(data.read()[0], 1);
    });
  }
}

TEST(InitAll, GivesEachDeviceARank) {
  std::array<ncclComm_t, 4> comms{};
  ASSERT_OK(ncclCommInitAll(comms.data(), comms.size(), nullptr));
  run_ranks(Launch::threads, comms.size(), [&](int rank) {
    int device = -1;
    EXPECT_OK(ncclCommCuDevice(comms[rank], &device));
    EXPECT_EQ(device, rank);
    check_collectives(comms[rank], 5000);
  });
  for (ncclComm_t comm : comms) EXPECT_OK(ncclCommDestroy(comm));
}

/// With more than 16 ranks, the start-up's messages go through a tree.
TEST(OneThread, DrivesAllRanksWithGroups) {
  constexpr int kSize = 19;
  const std::array ids = {new_id(), new_id()};
  std::array<ncclComm_t, kSize> comms{};
  std::array<ncclComm_t, kSize> thirds{};
  std::array<ncclWindow_t, kSize> windows{};
  std::deque<Array<int>> data;
  const auto in_group = [&](const std::function<ncclResult_t(int rank)>& call) {
    ncclGroupStart();
    for (int rank = 0; rank < kSize; ++rank) EXPECT_OK(call(rank));
    return ncclGroupEnd();
  };
  ASSERT_OK(in_group([&](int rank) {
    return ncclCommInitRankScalable(&comms[rank], kSize, rank, 2, std::array(ids).data(), nullptr);
  }));
  ASSERT_OK(in_group(
      [&](int rank) { return ncclCommSplit(comms[rank], rank % 3, 0, &thirds[rank], nullptr); }));
  EXPECT_OK(in_group([&](int rank) {
    return ncclCommWindowRegister(thirds[rank], data.emplace_back(Values(2, rank)).at(), 8,
                                  &windows[rank], NCCL_WIN_COLL_SYMMETRIC);
  }));
  EXPECT_OK(in_group([&](int rank) {
    ncclAllReduce(data[rank].at(), data[rank].at(), 1, ncclInt32, ncclSum, comms[rank], nullptr);
    return ncclBcast(data[rank].at(1), 1, ncclInt32, 0, thirds[rank], nullptr);
  }));
  EXPECT_OK(in_group([&](int rank) { return ncclCommFinalize(comms[rank]); }));
  for (int rank = 0; rank < kSize; ++rank) {
    EXPECT_EQ(data[rank].read(), (Values{kSize * (kSize - 1) / 2, rank % 3}));
    EXPECT_OK(ncclCommDestroy(comms[rank]));
    EXPECT_OK(ncclCommDestroy(thirds[rank]));
  }
}

TEST(OneThread, SetsUpWithoutBlocking) {
  const ncclUniqueId id = new_id();
  ncclConfig_t config = blank_config();
  config.blocking = 0;
  std::array<ncclComm_t, 2> comms{};
  ncclResult_t state = ncclSuccess;
  EXPECT_EQ(ncclCommInitRankConfig(comms.data(), 2, id, 0, &config), ncclInProgress);
  EXPECT_OK(ncclCommGetAsyncError(comms[0], &state));
  EXPECT_EQ(state, ncclInProgress);
  ncclGroupStart();
  EXPECT_OK(ncclCommInitRankConfig(&comms[1], 2, id, 1, &config));
  EXPECT_EQ(ncclGroupEnd(), ncclInProgress);
  for (ncclComm_t comm : comms) EXPECT_OK(await_change(comm, ncclInProgress));

  const Array data(Values(1 << 20));
  const auto estimate = [&](size_t count) {
    ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
    ncclGroupStart();
    ncclAllReduce(data.at(), data.at(), count, ncclInt32, ncclSum, comms[0], nullptr);
    EXPECT_OK(ncclGroupSimulateEnd(&info));
    return info.estimatedTime;
  };
  EXPECT_GT(estimate(1), 1) << "microseconds";
  EXPECT_GT(estimate(1 << 20), estimate(1));

  EXPECT_EQ(ncclCommFinalize(comms[0]), ncclInProgress);
  EXPECT_EQ(ncclCommRevoke(comms[1], 0), ncclInProgress);
  for (ncclComm_t comm : comms) {
    EXPECT_OK(await_change(comm, ncclInProgress));
    EXPECT_EQ(ncclBcast(data.at(), 1, ncclInt32, 0, comm, nullptr), ncclInvalidUsage);
    EXPECT_OK(ncclCommDestroy(comm));
  }
}

TEST(Mistakes, AreRefusedByName) {
  ncclComm_t comm = nullptr;
  ncclConfig_t config = blank_config();
  config.maxCTAs = 0;
  EXPECT_REFUSED(ncclCommInitRankConfig(&comm, 1, new_id(), 0, &config), ncclInvalidArgument,
                 "maxCTAs");
  config = {};
  EXPECT_REFUSED(ncclCommInitRankConfig(&comm, 1, new_id(), 0, &config), ncclInvalidArgument,
                 "INITIALIZER");
  EXPECT_REFUSED(ncclCommInitRank(&comm, 1, new_id(), 1), ncclInvalidArgument, "no rank 1");
  EXPECT_REFUSED(ncclCommInitRank(&comm, 1, {}, 0), ncclInvalidArgument, "not from gpucoll");
  {
    const Variable variable("OMPI_MCA_coll_gpucoll_channels", "many");
    EXPECT_REFUSED(ncclCommInitAll(&comm, 1, nullptr), ncclInvalidUsage, "coll_gpucoll_channels");
  }
  ASSERT_OK(ncclCommInitAll(&comm, 1, nullptr));
  const Array data(Values{1, 2});
  EXPECT_REFUSED(ncclBcast(data.at(), 1, ncclNumTypes, 0, comm, nullptr), ncclInvalidArgument,
                 "datatype 12");
  EXPECT_REFUSED(ncclBcast(data.at(), 1, ncclInt32, 1, comm, nullptr), ncclInvalidArgument,
                 "no rank 1");
  EXPECT_REFUSED(ncclAllReduce(data.at(), data.at(), 1, ncclInt32, ncclNumOps, comm, nullptr),
                 ncclInvalidArgument, "operation 5");
  EXPECT_REFUSED(ncclGroupEnd(), ncclInvalidUsage, "no group");
  ncclGroupStart();
  EXPECT_OK(ncclBroadcast(data.at(), data.at(1), 1, ncclInt32, 0, comm, nullptr));
  EXPECT_EQ(ncclSend(data.at(), 1, ncclInt32, -1, comm, nullptr), ncclInvalidArgument);
  EXPECT_REFUSED(ncclGroupEnd(), ncclInvalidArgument, "no rank -1");
  EXPECT_EQ(data.read(), (Values{1, 2})) << "a group with a mistake runs nothing";
  const auto create =
      reinterpret_cast<ncclResult_t (*)()>(dlsym(RTLD_DEFAULT, "ncclDevCommCreate"));
  EXPECT_REFUSED(create(), ncclInvalidUsage,
                 "ncclDevCommCreate: gpucoll does not have the device API");
  EXPECT_OK(ncclCommDestroy(comm));
  EXPECT_REFUSED(ncclCommDestroy(comm), ncclInvalidArgument, "destroyed");
}

/// Each pair is a rank and the size that it gives. All of them must fail alike.
void expect_failed_startup(const std::vector<std::pair<int, int>>& callers, ncclResult_t result,
                           const char* words) {
  const ncclUniqueId id = new_id();
  run_ranks(Launch::processes, static_cast<int>(callers.size()), [&](int caller) {
    ncclComm_t comm = nullptr;
    EXPECT_REFUSED(ncclCommInitRank(&comm, callers[caller].second, id, callers[caller].first),
                   result, words);
    EXPECT_EQ(comm, nullptr);
  });
}

TEST(Startup, NamesTheCauseOfAFailure) {
  expect_failed_startup({{0, 3}, {1, 4}, {2, 3}}, ncclInvalidUsage, "disagree on the size");
  expect_failed_startup({{1, 2}, {1, 2}}, ncclInvalidUsage, "claim to be rank 1");
  {
    const Variable variable("OMPI_MCA_coll_gpucoll_tuning_file", "/absent");
    expect_failed_startup({{0, 2}, {1, 2}}, ncclInvalidUsage, "rank 0 cannot start");
  }
  const Variable variable("OMPI_MCA_coll_gpucoll_timeout", "0.3");
  expect_failed_startup({{1, 3}}, ncclRemoteError, "waited 0.3 s for ranks 0, 2");
}

TEST(Startup, CanBeAborted) {
  const ncclUniqueId id = new_id();
  ncclConfig_t config = blank_config();
  config.blocking = 0;
  std::array<ncclComm_t, 2> comms{};
  for (int rank = 0; rank < 2; ++rank)
    EXPECT_EQ(ncclCommInitRankConfig(&comms[rank], 3, id, rank, &config), ncclInProgress);
  EXPECT_OK(ncclCommAbort(comms[0]));
  EXPECT_REFUSED(await_change(comms[1], ncclInProgress), ncclRemoteError,
                 "rank 0 has died or aborted");
  EXPECT_OK(ncclCommAbort(comms[1]));
}

TEST(Startup, LetsNoStrangerJoin) {
  // These are the places of `secret` and `server` in nccl/bootstrap.hpp's `UniqueId`.
  constexpr int kSecretAt = 16;
  constexpr int kServerAt = 32;
  const ncclUniqueId id = new_id();
  sockaddr_in server{};
  std::memcpy(&server, id.internal + kServerAt, sizeof server);
  ASSERT_EQ(server.sin_addr.s_addr, htonl(INADDR_LOOPBACK));
  ncclConfig_t config = blank_config();
  config.blocking = 0;
  std::array<ncclComm_t, 2> comms{};

  // One stranger says nothing, one stops in mid-sentence, and one talks nonsense.
  std::vector<Descriptor> strangers;
  for (const size_t bytes : {0, 10, 4000}) {
    const int socket = strangers.emplace_back(::socket(AF_INET, SOCK_STREAM, 0)).get();
    ASSERT_EQ(connect(socket, reinterpret_cast<sockaddr*>(&server), sizeof server), 0);
    EXPECT_EQ(send(socket, std::string(bytes, '\xff').data(), bytes, MSG_NOSIGNAL), bytes);
  }
  // Two more have the id with one bit of the secret wrong.
  run_ranks(Launch::processes, 2, [&](int stranger) {
    ncclUniqueId guess = id;
    guess.internal[kSecretAt + 15 * stranger] ^= 1;
    EXPECT_REFUSED(ncclCommInitRank(&comms[1], 2, guess, 1), ncclInvalidArgument, "secret");
  });
  EXPECT_EQ(ncclCommInitRankConfig(comms.data(), 2, id, 0, &config), ncclInProgress);
  ASSERT_OK(ncclCommInitRank(&comms[1], 2, id, 1));
  run_ranks(Launch::threads, 2, [&](int rank) { EXPECT_EQ(sum_over(comms[rank], 1), 2); });
  for (ncclComm_t comm : comms) EXPECT_OK(ncclCommDestroy(comm));
  EXPECT_REFUSED(ncclCommInitRank(comms.data(), 2, id, 0), ncclInvalidUsage, "used already");
}

/// The test script reads what this prints.
TEST(Scripted, Fields) {
  ncclConfig_t config = blank_config();
  config.maxCTAs = 2;
  config.commName = "ocean";
  const auto body = [](ncclComm_t comm, int) { check_collectives(comm, 300'000); };
  with_comm(Launch::threads, 2, body, config);
}

/// The test script starts each rank by itself, and the ranks share the id through a file.
TEST(Scripted, Rank) {
  int rank = 0;
  int size = 0;
  std::string path;
  std::istringstream(std::getenv("GPUCOLL_TEST_RANK")) >> rank >> size >> path;
  ncclUniqueId id{};
  if (rank == 0) {
    std::ofstream(path + ".new").write(new_id().internal, sizeof id);
    std::filesystem::rename(path + ".new", path);
  }
  while (!std::ifstream(path).read(id.internal, sizeof id))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  ncclComm_t comm = nullptr;
  ncclComm_t half = nullptr;
  ASSERT_OK(ncclCommInitRank(&comm, size, id, rank));
  ASSERT_OK(ncclCommSplit(comm, rank % 2, 0, &half, nullptr));
  check_collectives(half, 3);
  check_collectives(comm, 70'001);
  // The root may exit, without destroying anything, before the others have even made this call.
  const Array data(Values(50'000, rank));
  if (rank > 0) std::this_thread::sleep_for(std::chrono::milliseconds(300));
  EXPECT_OK(ncclBcast(data.at(), 50'000, ncclInt32, 0, comm, nullptr));
  EXPECT_TRUE(data.read() == Values(50'000, 0));
}

}  // namespace
}  // namespace gpucoll::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return gpucoll::test::TapPrinter::run_all(new gpucoll::test::TapPrinter);
}
