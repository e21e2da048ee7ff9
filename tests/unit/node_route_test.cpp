// Routes on one node against the settings that bound their blocks.

#include <gtest/gtest.h>

#include "core/tuning/route.hpp"
#include "tests/unit/harness/problem.hpp"

namespace gpucoll::test {
namespace {

TEST(NodeRoute, HasAsManyBlocksAsTheSettingsAsk) {
  constexpr int kRoom = 32;
  const std::vector algorithms = algorithms_where(
      [](const AlgorithmInfo& info) { return info.serves(false) && !info.multicasts; });
  std::vector<int> laid_out(algorithms.size());
  for (uint64_t seed = 1; seed <= 20'000; ++seed) {
    Draw draw({seed});
    const Cluster node = Cluster::even(1, draw.between(1, 8));
    const Hardware hardware{.links = {.channels = kRoom},
                            .bulk_bytes = 64 * kMiB,
                            .nvls_buffer_bytes = 0,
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

}  // namespace
}  // namespace gpucoll::test
