// Tests what a node map concludes from incomplete discovery, and from the tests of peer access.

#include "core/context/node_map.hpp"

#include <gtest/gtest.h>

#include "transports/topology/rates.hpp"

namespace gpucoll::test {
namespace {

/// A node with one rank for each GPU of a topology file.
class SampleNode {
 public:
  explicit SampleNode(const char* name)
      : topology(load_topology(fmt::format("{}{}.json", GPUCOLL_SOURCE "/topologies/", name))),
        real_(topology),
        infos_(topology.gpus.size()),
        cluster_(Cluster::even(1, size())) {
    for (Topology::Part& gpu : topology.gpus) gpu.evidence = Evidence::nvml;
  }

  /// Leaves hwloc's part of the topology.
  SampleNode& without_nvml() {
    for (Topology::Part& gpu : topology.gpus)
      gpu = {
          .name = gpu.name, .numa = gpu.numa, .bridges = gpu.bridges, .evidence = Evidence::none};
    return *this;
  }

  NodeMap map() {
    std::vector<const PeerInfo*> pointers;
    for (int rank = 0; rank < size(); ++rank) {
      PeerInfo& info = infos_[rank];
      info.key = rank + 1;
      info.device = device_of(rank);
      info.site = find_site(topology, info.device, "no-such-library.so");
      info.uplink = topology.uplink_of(info.site);
      pointers.push_back(&info);
    }
    gpucoll_settings settings{};
    settings.p2p_level = GPUCOLL_P2P_SYSTEM;
    settings.nvls = GPUCOLL_NVLS_AUTO;
    return {pointers, cluster_.members(0), 1, size(), settings};
  }
  Hardware hardware() { return map().hardware(TransportKind::p2p); }

  void publish(int rank, int other, bool reachable) {
    infos_[rank].access_results.add(other + 1, reachable);
  }
  [[nodiscard]] int size() const { return static_cast<int>(infos_.size()); }

  Topology topology;
  int capability = kH100Capability;
  bool shows_peers = true;

 private:
  /// Answers as CUDA would on the real machine.
  [[nodiscard]] DeviceInfo device_of(int rank) const {
    const Site site = real_.gpus[rank].site();
    DeviceInfo device{};
    device.uuid = {static_cast<uint8_t>(rank)};
    device.multiprocessors = 132;
    device.pci = site.pci;
    device.capability = capability;
    device.multicasts = site.nvswitch_links > 0 && capability >= kH100Capability;
    for (int other = 0; shows_peers && other < size(); ++other) {
      const Site peer = real_.gpus[other].site();
      if (other != rank)
        device.peers[device.peer_count++] = {peer.pci, distance(site, peer) == Distance::nvlink};
    }
    return device;
  }

  const Topology real_;
  std::vector<PeerInfo> infos_;
  Cluster cluster_;
};

TEST(Rails, AreSeparateIfTheGpusUseDifferentSubnets) {
  SampleNode node("nvswitch-8");
  EXPECT_FALSE(node.hardware().links.separate_rails) << "no subnet is known";
  for (Topology::Part& nic : node.topology.nics) nic.subnet = "one";
  node.topology.nics[0].subnet = "";
  node.topology.nics.push_back({.name = "storage", .gbps = 100, .subnet = "other"});
  EXPECT_FALSE(node.hardware().links.separate_rails);
  node.topology.nics[7].subnet = "two";
  EXPECT_TRUE(node.hardware().links.separate_rails);
}

TEST(Discovery, FindsTheSameHardwareWithoutNvml) {
  for (const auto& [name, capability] : {std::pair{"nvswitch-8", 90},
                                         {"nvswitch-8-b200", 100},
                                         {"gh200-4", 90},
                                         {"nvlink-pairs-4", 80},
                                         {"pcie-2-sockets", 89}}) {
    SampleNode node(name);
    node.capability = capability;
    const Hardware with_nvml = node.hardware();
    EXPECT_TRUE(node.without_nvml().hardware() == with_nvml) << name;
    EXPECT_FALSE(node.map().may_have_unseen_nvlinks()) << name;
  }
}

TEST(Discovery, NeedsOnlyMulticastToFindAnNvswitch) {
  SampleNode node("nvswitch-8");
  const Hardware expected = node.hardware();
  EXPECT_TRUE(expected.whole_lines && expected.links.full_mesh && expected.links.multicast);
  node.shows_peers = false;
  EXPECT_TRUE(node.hardware() == expected) << "one visible GPU";
  node.topology.gpus.clear();
  EXPECT_TRUE(node.hardware() == expected) << "and neither NVML nor a PCI tree";
  EXPECT_TRUE(node.map().describe().ends_with("links assumed; not in hwloc's PCI tree"));
}

TEST(Discovery, AllowsLl128OnlyWhereNvlinkIsCertain) {
  SampleNode node("nvswitch-8");
  node.capability = 80;
  node.shows_peers = false;
  EXPECT_TRUE(node.hardware().whole_lines) << "NVML has shown the switch";

  for (Topology::Part& gpu : node.topology.gpus) gpu.evidence = Evidence::unknown_remote;
  EXPECT_TRUE(node.hardware().links.full_mesh);
  EXPECT_FALSE(node.hardware().whole_lines);

  node.without_nvml().topology.has_nvswitch = true;
  EXPECT_EQ(node.hardware().links.ring_rate, 240'000);
  EXPECT_FALSE(node.hardware().whole_lines);

  node.topology.has_nvswitch = false;
  EXPECT_FALSE(node.hardware().links.full_mesh);
  EXPECT_TRUE(node.map().may_have_unseen_nvlinks());

  node.shows_peers = true;
  EXPECT_EQ(node.hardware().links.ring_rate, 240'000);
  EXPECT_TRUE(node.hardware().whole_lines) << "native atomics confirm the links";
}

TEST(Discovery, BelievesCudaIfItContradictsTheLinks) {
  for (const Evidence evidence : {Evidence::given, Evidence::nvml, Evidence::unknown_remote}) {
    SampleNode node("pcie-2-sockets");
    for (Topology::Part& gpu : node.topology.gpus) {
      gpu.nvswitch_links = 18;
      gpu.evidence = evidence;
    }
    EXPECT_FALSE(node.hardware().whole_lines);
    EXPECT_EQ(node.hardware().links.full_mesh, evidence != Evidence::unknown_remote);
  }
}

TEST(Reachability, IsFinalOnceEveryPairHasBeenTestedBothWays) {
  SampleNode node("nvlink-pairs-4");
  EXPECT_EQ(node.map().untested_peers(2), (std::vector{3, 1, 0}));
  for (int rank = 0; rank < node.size(); ++rank) {
    for (const int other : node.map().untested_peers(rank)) {
      EXPECT_FALSE(node.map().is_final());
      node.publish(rank, other, true);
    }
  }
  EXPECT_TRUE(node.map().is_final());
  EXPECT_TRUE(node.map().all_near());
}

TEST(Reachability, SendsOnlyTheFailedPairThroughHostMemory) {
  SampleNode node("nvswitch-8");
  const Links before = node.hardware().links;
  node.publish(2, 1, false);
  node.publish(1, 2, true);
  const NodeMap map = node.map();
  for (int rank = 0; rank < node.size(); ++rank) {
    for (int other = 0; other < node.size(); ++other) {
      EXPECT_EQ(map.transport_to(rank, other, TransportKind::p2p),
                rank * other == 2 ? TransportKind::shm : TransportKind::p2p);
    }
    EXPECT_TRUE(map.near(map.ring()[rank], map.ring()[(rank + 1) % node.size()]));
  }
  const Hardware after = node.hardware();
  EXPECT_EQ(after.links.ring_rate, before.ring_rate);
  EXPECT_LE(after.links.mesh_rate, 22'000);
  EXPECT_FALSE(after.links.full_mesh || after.links.multicast || after.whole_lines);
  EXPECT_NE(map.describe().find("host memory joins ranks 1-2"), std::string::npos);
}

TEST(Reachability, OrdersTheRingToLeaveEachIslandOnce) {
  SampleNode node("nvswitch-8");
  for (int rank = 0; rank < node.size(); ++rank) {
    for (int other = 0; other < node.size(); ++other)
      node.publish(rank, other, rank % 2 == other % 2);
  }
  const NodeMap map = node.map();
  int through_host = 0;
  for (int place = 0; place < node.size(); ++place)
    through_host += map.near(map.ring()[place], map.ring()[(place + 1) % node.size()]) ? 0 : 1;
  EXPECT_EQ(through_host, 2);
  EXPECT_EQ(node.hardware().links.ring_rate, 22'000);
}

TEST(Reachability, AResultNeverChanges) {
  AccessResults results{};
  EXPECT_EQ(results.find(1), std::nullopt);
  results.add(1, false);
  for (uint64_t key = 1; key < 1000; ++key) results.add(key, true);
  EXPECT_EQ(results.find(1), false);
  EXPECT_EQ(results.find(2), true);
  EXPECT_EQ(results.find(999), false) << "a full table must keep no rank waiting";
}

}  // namespace
}  // namespace gpucoll::test
