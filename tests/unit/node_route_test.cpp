// Routes on one node: their blocks and their chunks.

#include <gtest/gtest.h>

#include "core/context/node_map.hpp"
#include "core/tuning/choice.hpp"
#include "tests/unit/harness/problem.hpp"

namespace gpucoll::test {
namespace {

TEST(NodeRoute, HasAsManyBlocksAsTheSettingsAsk) {
  constexpr int kRoom = 32;
  const std::vector algorithms = algorithms_where([](const AlgorithmInfo& info) {
    return info.serves(false) && info.id != Algorithm::nvls_zero_copy;
  });
  std::vector<int> laid_out(algorithms.size());
  for (uint64_t seed = 1; seed <= 20'000; ++seed) {
    Draw draw({seed});
    const Cluster node = Cluster::even(1, draw.between(1, 8));
    const Hardware hardware{.links = {.channels = kRoom},
                            .bulk_bytes = 64 * kMiB,
                            .nvls_buffer_bytes = 128 * kMiB,
                            .arena_bytes = 0,
                            .ll_links = 0,
                            .gpu_channels = 4 * kRoom,
                            .ll_channels = kRoom,
                            .sharing = GpuSharing(draw.among({1, node.ranks()}), true),
                            .whole_lines = true};
    SelectionKey selection =
        plain_key(collective_of(draw.among(kPatterns)), node, hardware, draw.scaled(1 << 24));
    selection.on_stream = draw.percent(25);
    gpucoll_settings settings{};
    settings.min_channels = draw.between(1, kRoom);
    settings.channels = settings.min_channels + draw.scaled(kRoom);
    selection.apply_settings(settings, {}, Scaling::none);

    const int algorithm = draw.between(0, laid_out.size() - 1);
    const Method method{algorithms[algorithm],
                        static_cast<Protocol>(draw.between(0, kProtocols - 1)),
                        draw.between(1, kMaxChannels)};
    const std::optional<Route> route = lay_out(method, selection);
    if (!route) continue;
    ++laid_out[algorithm];
    ASSERT_GE(route->channels, settings.min_channels) << route->describe() << ", seed " << seed;
    ASSERT_LE(route->channels, settings.channels) << route->describe() << ", seed " << seed;
  }
  EXPECT_GT(std::ranges::min(laid_out), 100);
}

/// Eight GPUs on an NVSwitch, with buffers that their peers cannot map.
Route route_on_switch(gpucoll_collective collective, gpucoll_algorithm algorithm,
                      gpucoll_settings settings = {}) {
  const Cluster node = Cluster::even(1, 8);
  std::vector<PeerInfo> gpus(node.ranks());
  std::vector<const PeerInfo*> infos;
  for (PeerInfo& gpu : gpus) {
    const auto index = static_cast<uint8_t>(infos.size());
    gpu.device.uuid = {index};
    gpu.device.multiprocessors = 132;
    gpu.device.multicasts = true;
    gpu.site.pci = index + 1;
    gpu.site.nvswitch_links = 18;
    infos.push_back(&gpu);
  }
  settings.p2p_level = GPUCOLL_P2P_SYSTEM;
  const NodeMap node_map(infos, node.members(0), 1, node.ranks(), settings);
  SelectionKey key =
      plain_key(collective, node, node_map.hardware(TransportKind::p2p), 1024 * kMiB);
  key.mappable = false;
  key.apply_settings(settings, {}, Scaling::none);
  return choose(key, {algorithm}).route;
}

TEST(NodeRoute, HasLongChunksForSevenPeersAndNvlsOnAllBlocks) {
  for (const Route& route : {route_on_switch(coll_alltoall, GPUCOLL_ALGORITHM_AUTO),
                             route_on_switch(coll_allreduce, GPUCOLL_ALGORITHM_NVLS)}) {
    EXPECT_EQ(route.channels, 32) << route.describe();
    EXPECT_EQ(route.ring_count, 1) << route.describe();
    EXPECT_GE(route.chunk_bytes, 48 * kKiB) << route.describe();
  }
}

TEST(NodeRoute, ASettingRaisesTheBlocksUpToTheMultiprocessors) {
  gpucoll_settings settings{};
  settings.channels = 48;
  EXPECT_EQ(route_on_switch(coll_allreduce, GPUCOLL_ALGORITHM_NVLS, settings).channels, 48);
  settings.channels = 0;
  settings.min_channels = 200;
  EXPECT_EQ(route_on_switch(coll_allreduce, GPUCOLL_ALGORITHM_RING, settings).channels, 132);
}

TEST(NodeRoute, ADelegateReadsOverPcieOnlyUnderTimeSlicing) {
  const Cluster node = Cluster::even(1, 4);
  for (const bool has_mps : {false, true}) {
    SelectionKey key =
        plain_key(coll_allreduce, node, {{.full_mesh = false}, 16 * kMiB, 0, 0, 0}, kMiB);
    key.hardware.sharing = GpuSharing(2, has_mps);
    EXPECT_EQ(lay_out({Algorithm::delegated, Protocol::simple, 8}, key).has_value(), !has_mps);
  }
}

TEST(NodeRoute, KeepsWholeClustersWhateverItsMethod) {
  const Cluster node = Cluster::even(1, 4);
  SelectionKey key =
      plain_key(coll_allreduce, node, {{.channels = 18}, 64 * kMiB, 0, 0, 0}, 64 * kMiB);
  key.limits.cluster_size = 2;
  EXPECT_EQ(lay_out({Algorithm::ring, Protocol::simple, 9}, key).value().cluster_size, 2);
}

}  // namespace
}  // namespace gpucoll::test
