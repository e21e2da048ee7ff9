// Runs several ranks' proxies in one thread, over real UCX, with this test in the kernels' place.

#include "transports/ucx/proxy.hpp"

#include <gtest/gtest.h>

#include "backends/cpu/cpu.hpp"
#include "transports/ucx/ll_flags.hpp"
#include "util/hash.hpp"

namespace gpucoll::test {
namespace {

constexpr uint64_t network_id_of(int rank) { return 100 + rank; }

/// Moves one channel's chunks in one direction. Their contents show where they belong.
class PretendedBlock {
 public:
  PretendedBlock(const Program& program, const Link& link, bool sends, uint32_t channel,
                 ChunkOrder order, uint64_t own_id, uint64_t tag)
      : program_(program),
        link_(link),
        sends_(sends),
        channel_(channel),
        order_(std::move(order)),
        next_(order_.next()),
        own_id_(own_id),
        tag_(tag) {}

  /// Returns whether all chunks have moved.
  bool run() {
    for (; next_ && (sends_ ? send() : receive()); next_ = order_.next()) {
      ++ticket_;
      ++moved_[next_->peer];
    }
    return !next_;
  }

 private:
  std::vector<Pack> contents() {
    const uint64_t pair = sends_ ? mix(own_id_, next_->peer) : mix(next_->peer, own_id_);
    const uint64_t chunk = mix(mix(pair, tag_), mix(channel_, moved_[next_->peer]));
    std::vector<Pack> packs(next_->bytes / sizeof(Pack));
    for (uint64_t index = 0; Pack & pack : packs) pack = {chunk, index++};
    return packs;
  }

  bool send() {
    if (ticket_ > link_.local[channel_].freed[static_cast<int>(program_.protocol)] + kFifoSlots)
      return false;
    const std::vector packs = contents();
    if (program_.protocol == Protocol::ll) {
      add_ll_flags(packs, ticket_, slot());
    } else {
      std::memcpy(slot(), packs.data(), next_->bytes);
      link_.remote[channel_].published = ticket_;
    }
    return true;
  }

  bool receive() {
    std::vector<Pack> packs(next_->bytes / sizeof(Pack));
    if (link_.local[channel_].published < ticket_) return false;
    if (program_.protocol == Protocol::ll) {
      EXPECT_TRUE(strip_ll_flags(slot(), ticket_, packs));
    } else {
      std::memcpy(packs.data(), slot(), next_->bytes);
    }
    EXPECT_EQ(std::memcmp(packs.data(), contents().data(), next_->bytes), 0) << "chunk " << ticket_;
    link_.remote[channel_].freed[static_cast<int>(program_.protocol)] = ticket_;
    return true;
  }

  [[nodiscard]] std::byte* slot() const {
    return (sends_ ? link_.outbound : link_.inbound) +
           (channel_ * kFifoSlots + ticket_ % kFifoSlots) * program_.slot_bytes;
  }

  const Program& program_;
  Link link_;
  bool sends_;
  uint32_t channel_;
  ChunkOrder order_;
  std::optional<ChunkOrder::Next> next_;
  uint64_t own_id_;
  uint64_t tag_;
  uint64_t ticket_ = 1;
  std::map<uint64_t, uint64_t> moved_;
};

struct ProxyRank {
  ProxyRank(int rank, int job_size, bool has_nic, gpucoll_gdr gdr)
      : device(make_cpu_backend(false, rank)->open(1)),
        network(make_worker(Worker::Role::control, {"lo"}), network_id_of(rank), "a rank",
                job_size) {
    settings.virtual_nic = has_nic ? 1 : 0;
    settings.gdr = gdr;
    settings.tcp_threads = 1;
    renew_proxy();
  }

  void renew_proxy() {
    proxy.emplace(network, NicConfig{"lo"}, Proxy::kMpiCalls, *device, Topology{}, Site{}, 0,
                  settings, 1);
  }

  void start(const Program& program, uint64_t tag) {
    flow.link = proxy->link({0, 0, 0, program.channels}, program.protocol, program.channels,
                            program.slot_bytes);
    proxy->start(program, {&flow, 1}, tag);
    blocks.clear();
    for (const bool sends : {false, true}) {
      uint32_t channel = 0;
      for (ChunkOrder& order : ChunkOrder::of_channels(program, sends ? flow.sends : flow.receives))
        blocks.emplace_back(program, flow.link, sends, channel++, std::move(order), network.id(),
                            tag);
    }
  }

  bool progress() {
    bool done = true;
    for (PretendedBlock& block : blocks) done = block.run() && done;
    network.poll();
    proxy->drain();
    return proxy->progress() && done;
  }

  gpucoll_settings settings{};
  std::unique_ptr<Device> device;
  Network network;
  Flow flow{};
  std::list<PretendedBlock> blocks;
  std::optional<Proxy> proxy;
};

class Proxies : public testing::Test {
 protected:
  static constexpr uint32_t kChunkBytes = 16 * kKiB;

  void SetUp() override {
    if (!make_worker(Worker::Role::control, {"lo"})) GTEST_SKIP() << "a build without UCX";
    use(Protocol::simple, 2, kChunkBytes);
  }

  void use(Protocol protocol, int channels, uint32_t chunk_bytes) {
    program.protocol = protocol;
    program.channels = program.width = channels;
    program.chunk_bytes = chunk_bytes;
    program.slot_bytes = protocol == Protocol::ll ? kLlSlotBytes : chunk_bytes;
  }

  void add_rank(bool has_nic, int job_size = 2, gpucoll_gdr gdr = GPUCOLL_GDR_AUTO) {
    ProxyRank& added = ranks.emplace_back(ranks.size(), job_size, has_nic, gdr);
    for (ProxyRank& rank : ranks) {
      rank.network.add_peer(added.network.contact());
      added.network.add_peer(rank.network.contact());
    }
  }

  void add_leg(int from, int to, uint64_t bytes) {
    ranks[from].flow.sends.push_back({network_id_of(to), {bytes, 0, 0, 0, 0, 0, 0}});
    ranks[to].flow.receives.push_back({network_id_of(from), {bytes, 0, 0, 0, 0, 0, 0}});
  }

  /// Progresses all ranks, and returns whether all are done.
  bool progress() {
    return std::ranges::count_if(ranks, [](ProxyRank& rank) { return rank.progress(); }) ==
           std::ssize(ranks);
  }

  template <class Condition>
  static void wait_until(Condition condition) {
    const auto deadline = Network::Clock::now() + std::chrono::seconds(60);
    while (!condition()) ASSERT_LT(Network::Clock::now(), deadline);
  }

  void run_call(uint64_t tag) {
    for (ProxyRank& rank : ranks) rank.start(program, tag);
    wait_until([&] { return progress(); });
  }

  Program program{};
  std::deque<ProxyRank> ranks;
};

TEST_F(Proxies, OneLinkServesPeersOfEveryKindWithoutNewRegistrations) {
  constexpr int kRanks = 4;
  constexpr int kLargeJob = 100;
  add_rank(true, kLargeJob);
  add_rank(true, kLargeJob, GPUCOLL_GDR_OFF);
  add_rank(true, kLargeJob, GPUCOLL_GDR_OFF);
  add_rank(false, kLargeJob);
  for (int distance = 1; distance < kRanks; ++distance) {
    for (int rank = 0; rank < kRanks; ++rank)
      add_leg(rank, (rank + distance) % kRanks, (9 + distance) * kChunkBytes + 64);
  }
  const auto registrations = [&] {
    std::vector<uint64_t> counts;
    for (const ProxyRank& rank : ranks) counts.push_back(rank.network.traffic().registrations);
    return counts;
  };
  run_call(1000);
  // The ranks with a NIC put to each other. The last 64 bytes are a message between host slots.
  EXPECT_EQ(ranks[0].network.traffic().puts, 11U + 12U);
  EXPECT_EQ(ranks[1].network.traffic().puts, 10U + 13U);
  EXPECT_EQ(ranks[3].network.traffic().puts, 0U);
  // A rank with a NIC has also registered its slots, or their mirror, for TCP.
  EXPECT_EQ(registrations(), (std::vector<uint64_t>{3, 3, 3, 2}));
  run_call(2000);
  EXPECT_EQ(registrations(), (std::vector<uint64_t>{3, 3, 3, 2}));
  use(Protocol::ll, 1, kLlChunkBytes);
  run_call(3000);
}

TEST_F(Proxies, InALargeJobALargeChunkWaitsForItsReceiver) {
  add_rank(false, 4096);
  add_rank(false, 4096);
  add_leg(0, 1, kChunkBytes);
  run_call(1000);
  const uint64_t before = ranks[0].network.traffic().bytes;
  ranks[0].start(program, 2000);
  for (int poll = 0; poll < 100; ++poll) ASSERT_FALSE(progress());
  EXPECT_EQ(ranks[0].network.traffic().bytes, before);
  ranks[1].start(program, 2000);
  wait_until([&] { return progress(); });
  EXPECT_EQ(ranks[0].network.traffic().bytes, before + kChunkBytes);
}

TEST_F(Proxies, AStaleGrantLeadsIntoMemoryThatNoLaterCallUses) {
  add_rank(true);
  add_rank(true);
  add_leg(0, 1, kChunkBytes);
  run_call(1000);
  ranks[1].start(program, 2000);
  ASSERT_FALSE(ranks[1].progress());
  ranks[1].proxy->stop();
  EXPECT_THROW(ranks[1].start(program, 3000), Error);

  const std::byte* stale = ranks[1].flow.link.inbound + kChunkBytes;
  ranks[1].renew_proxy();
  ranks[1].start(program, 3000);
  ranks[0].start(program, 2000);
  wait_until([&] {
    EXPECT_FALSE(ranks[1].progress());
    return ranks[0].progress();
  });
  EXPECT_EQ(std::memcmp(stale, ranks[0].flow.link.outbound + kChunkBytes, kChunkBytes), 0);
  ranks[0].start(program, 3000);
  wait_until([&] { return progress(); });
}

// The connection is not made until the receiver's data worker progresses, so the send has to wait.
TEST_F(Proxies, AnAbandonedSendKeepsItsMemory) {
  add_rank(false);
  add_rank(false);
  use(Protocol::simple, 1, 4 * kMiB / kFifoSlots);
  add_leg(0, 1, 4 * kMiB);
  for (ProxyRank& rank : ranks) rank.start(program, 1000);
  ASSERT_FALSE(ranks[1].progress());
  wait_until([&] {
    ranks[1].network.poll();
    ranks[0].progress();
    return ranks[0].network.traffic().bytes > 4 * kMiB;
  });
  ASSERT_FALSE(ranks[0].progress());
  ranks[0].blocks.clear();
  ranks[0].renew_proxy();
  wait_until([&] { return progress(); });
}

}  // namespace
}  // namespace gpucoll::test
