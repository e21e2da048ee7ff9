// Each info key has its effect, on its communicator alone.

#include "core/api/tool_hooks.hpp"
#include "tests/mpi/stream_fixture.hpp"
#include "tests/mpi/usage.hpp"

namespace gpucoll::test {
namespace {

class InfoKeys : public StreamTest {
 protected:
  /// Runs a sum, and returns rank 0's verbose log of it.
  [[nodiscard]] std::string log_of(int count, bool on_stream = false) const {
    const Array<float> buffer(count, own);
    settings().verbose = 1;
    testing::internal::CaptureStderr();
    if (on_stream) {
      EXPECT_OK(
          gpucoll_allreduce(MPI_IN_PLACE, buffer.data(), count, MPI_FLOAT, MPI_SUM, world, stream));
    } else {
      MPI_Allreduce(MPI_IN_PLACE, buffer.data(), count, MPI_FLOAT, MPI_SUM, world);
    }
    std::string log = testing::internal::GetCapturedStderr();
    settings().verbose = 0;
    EXPECT_TRUE(stream.read(buffer) == std::vector(count, sum));
    log.resize(4096);
    MPI_Bcast(log.data(), 4096, MPI_CHAR, 0, world);
    return log.substr(0, log.find('\0'));
  }

  [[nodiscard]] int blocks_of(int count, bool on_stream = false) const {
    const std::string log = log_of(count, on_stream);
    const size_t end = log.rfind(" x ");
    return std::stoi(log.substr(log.rfind(' ', end - 1)));
  }

  void expect_log(int count, const std::string& words, bool on_stream = false) const {
    const std::string log = log_of(count, on_stream);
    EXPECT_NE(log.find(words), std::string::npos) << log;
  }
};

TEST_F(InfoKeys, AlgorithmAndProtocolOverrideTheParameters) {
  settings().algorithm_of[coll_allreduce] = GPUCOLL_ALGORITHM_RING;
  renew({{"algorithm", " Tree "}, {"protocol", "SIMPLE"}});
  expect_log(10, "tree/simple");
  expect_log(10, "tree/simple", true);
  set({{"protocol", "ll"}});
  expect_log(10, "tree/ll");
  renew({});
  expect_log(10, "ring/");
}

/// Whether a sum of 4 KiB becomes zero-copy. Buffers are exported only after a few uses.
bool maps_small_buffers(const ToolHooks& hooks, MPI_Comm comm) {
  const Array<float> buffer(1024, 0);
  const auto call = [&] {
    MPI_Allreduce(MPI_IN_PLACE, buffer.data(), 1024, MPI_FLOAT, MPI_SUM, comm);
  };
  for (int use = 0; use < 4; ++use) call();
  const std::optional seen = hooks.watch(call);
  hooks.process().tool_state().reset();
  return seen && seen->last_route.zero_copy();
}

TEST_F(InfoKeys, ARuleCanAskForZeroCopyOnSmallBuffers) {
  const ToolHooks hooks;
  // A tuning file is read only in MPI_Init.
  auto& rules = const_cast<Rules&>(hooks.process().rules);
  const Rules given = std::exchange(
      rules,
      {{.collective = coll_allreduce, .max_bytes = 4096, .forced = {GPUCOLL_ALGORITHM_ZERO_COPY}}});
  EXPECT_TRUE(maps_small_buffers(hooks, world));
  rules = given;
}

TEST_F(InfoKeys, AToolCanForceZeroCopyOnSmallBuffers) {
  const ToolHooks hooks;
  hooks.force({GPUCOLL_ALGORITHM_ZERO_COPY});
  EXPECT_TRUE(maps_small_buffers(hooks, world));
}

TEST_F(InfoKeys, ChannelsBoundTheBlocks) {
  for (const bool on_stream : {false, true}) {
    renew({{"algorithm", "ring"}});
    EXPECT_GT(blocks_of(1'000'000, on_stream), 1);
    EXPECT_EQ(blocks_of(1, on_stream), 1);
    set({{"channels", "1"}});
    EXPECT_EQ(blocks_of(1'000'000, on_stream), 1);
    set({{"channels", "0"}, {"min_channels", "4"}});
    EXPECT_EQ(blocks_of(1, on_stream), 4);
  }
}

TEST_F(InfoKeys, NvlsChannelsLimitsOnlyNvls) {
  settings().nvls = GPUCOLL_NVLS_EMULATE;
  renew({{"algorithm", "nvls"}, {"min_channels", std::to_string(2 * ranks)}});
  expect_log(1'000'000, "nvls/", true);
  EXPECT_GT(blocks_of(1'000'000, true), ranks);
  set({{"nvls_channels", std::to_string(ranks)}});
  EXPECT_EQ(blocks_of(1'000'000, true), ranks);
  set({{"algorithm", "ring"}});
  EXPECT_GT(blocks_of(1'000'000, true), ranks);
}

TEST_F(InfoKeys, ClusterSizeGroupsBlocksIntoClusters) {
  renew({{"cluster_size", "2"}, {"algorithm", "ring"}});
  expect_log(1'000'000, "clusters of 2");
  expect_log(1'000'000, "clusters of 2", true);
}

TEST_F(InfoKeys, TheCommunicatorsNameIsInTheLog) {
  MPI_Comm_set_name(world, "ocean\nmodel");
  expect_log(1, " [ocean?model]\n");
  expect_log(1, " [ocean?model]\n", true);
}

TEST_F(InfoKeys, CommunicatorsThatShareResourcesTakeNoMoreMemory) {
  EXPECT_OK(gpucoll_comm_prepare(MPI_COMM_WORLD));
  const auto growth = [&](const char* share) {
    settings().verbose = 1;  // A communicator with info keys copies the settings at its first call.
    renew({{"share", share}});
    const int64_t before = settled_device_bytes(world);
    EXPECT_OK(gpucoll_comm_prepare(world));
    const int64_t after = settled_device_bytes(world);
    expect_log(100'000, "stream_allreduce", true);
    return after - before;
  };
  EXPECT_LE(growth("true"), 0);
  EXPECT_GT(growth("false"), 0);
}

TEST_F(InfoKeys, BadAndDifferingValuesAreErrors) {
  const Array<float> buffer(1, own);
  const auto expect_refusal = [&](const Keys& keys, const std::string& words) {
    renew(keys);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    EXPECT_EQ(MPI_Allreduce(MPI_IN_PLACE, buffer.data(), 1, MPI_FLOAT, MPI_SUM, world),
              MPI_ERR_ARG);
    EXPECT_EQ(gpucoll_comm_prepare(world), GPUCOLL_ERR_USAGE);
    EXPECT_NE(std::string(gpucoll_last_error()).find(words), std::string::npos)
        << gpucoll_last_error();
  };
  expect_refusal({{"algorithm", "rnig"}},
                 R"(gpucoll_algorithm has a bad value, "rnig". Valid values: auto, ring)");
  expect_refusal({{"channels", "4x"}}, "whole numbers from 0 to 256");
  expect_refusal({{"cluster_size", "-1"}}, "from 0 to 8");
  expect_refusal({{"channels", rank == ranks - 1 ? "2" : "3"}}, "info keys differ");
}

TEST_F(InfoKeys, OnlyKeysThatWereSetAreInTheInfo) {
  renew({{"channels", "2"}});
  MPI_Info info = MPI_INFO_NULL;
  MPI_Comm_get_info(world, &info);
  int keys = 0;
  MPI_Info_get_nkeys(info, &keys);
  std::vector<std::string> ours;
  for (int i = 0; i < keys; ++i) {
    std::array<char, MPI_MAX_INFO_KEY + 1> key{};
    MPI_Info_get_nthkey(info, i, key.data());
    if (std::string_view(key.data()).find("gpucoll") != std::string::npos)
      ours.emplace_back(key.data());
  }
  EXPECT_EQ(ours, std::vector<std::string>{"gpucoll_channels"});
  MPI_Info_free(&info);
}

TEST_F(InfoKeys, PerformanceVariablesCountEachPath) {
  const std::map<std::string, unsigned long long> expected = {
      {"kernel_calls", 2},
      {"kernel_bytes", 60},
      {"stream_calls", 1},
      {"staged_calls", 1},
      {"staged_bytes", 2 * sizeof(long double)},
      {"stock_calls", 1}};
  int unused = 0;
  MPI_T_pvar_session session = nullptr;
  std::map<std::string, MPI_T_pvar_handle> handles;
  MPI_T_init_thread(MPI_THREAD_MULTIPLE, &unused);
  MPI_T_pvar_session_create(&session);
  for (const auto& [name, value] : expected) {
    int index = 0;
    ASSERT_EQ(
        MPI_T_pvar_get_index(("coll_gpucoll_" + name).c_str(), MPI_T_PVAR_CLASS_COUNTER, &index),
        MPI_SUCCESS);
    MPI_T_pvar_handle_alloc(session, index, static_cast<void*>(&world), &handles[name], &unused);
  }

  const Array<float> buffer(10, own);
  const Array<long double> staged(2, 1);
  MPI_Allreduce(MPI_IN_PLACE, buffer.data(), 10, MPI_FLOAT, MPI_SUM, world);
  MPI_Allreduce(MPI_IN_PLACE, staged.data(), 2, MPI_LONG_DOUBLE, MPI_SUM, world);
  MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_FLOAT, MPI_SUM, world);
  EXPECT_OK(gpucoll_bcast(buffer.data(), 5, MPI_FLOAT, 0, world, stream));
  stream.wait();

  std::map<std::string, unsigned long long> values;
  for (const auto& [name, handle] : handles) MPI_T_pvar_read(session, handle, &values[name]);
  EXPECT_EQ(values, expected);
  MPI_T_pvar_session_free(&session);
  MPI_T_finalize();
}

using ClusterInfoKeys = InfoKeys;

TEST_F(ClusterInfoKeys, NetDevicesAndTrafficClassReachUcx) {
  for (const bool on_stream : {false, true}) {
    renew({{"net_devices", "lo"}, {"traffic_class", on_stream ? "106" : "104"}});
    const std::string log = log_of(100'000, on_stream);
    EXPECT_NE(log.find("UCX on lo"), std::string::npos) << log;
    EXPECT_NE(log.find(on_stream ? "traffic class 106" : "traffic class 104"), std::string::npos)
        << log;
  }
  renew({{"net_devices", "absent0"}});
  EXPECT_EQ(gpucoll_comm_prepare(world), GPUCOLL_ERR_SYSTEM);
}

TEST_F(ClusterInfoKeys, NetChannelsLimitsTheBlocks) {
  EXPECT_GT(blocks_of(2'000'000), 2);
  set({{"net_channels", "2"}});
  EXPECT_EQ(blocks_of(2'000'000), 2);
}

TEST_F(ClusterInfoKeys, CollnetCanBeTurnedOnAndOff) {
  set({{"collnet", "on"}});
  expect_log(1000, "collnet_direct");
  set({{"collnet", "off"}, {"algorithm", "collnet_chain"}});
  EXPECT_EQ(log_of(1000).find("collnet"), std::string::npos);
}

}  // namespace
}  // namespace gpucoll::test
