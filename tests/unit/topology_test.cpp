// Tests discovery, the topology file, and what is chosen from a topology: rings, NICs and slots.

#include "transports/topology/topology.hpp"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "tests/support/draw.hpp"
#include "tests/support/scratch_file.hpp"
#include "transports/topology/rates.hpp"
#include "transports/ucx/slots.hpp"
#include "util/error.hpp"

namespace gpucoll::test {
namespace {

Topology sample(const char* name) {
  return load_topology(fmt::format("{}{}.json", GPUCOLL_SOURCE "/topologies/", name));
}

std::string nics_of(const Topology& topology, int gpu) {
  std::string names;
  for (const Topology::Part* nic : topology.nics_for(topology.gpus[gpu].site()))
    names += nic->name + ' ';
  return names;
}

/// Counts the hops of each distance in the best ring through some GPUs.
std::map<Distance, int> hops_of_ring(const Topology& topology, const std::vector<int>& gpus) {
  std::vector<Site> sites;
  for (const int gpu : gpus) sites.push_back(topology.gpus[gpu].site());
  std::vector<const Site*> pointers;
  for (const Site& site : sites) pointers.push_back(&site);
  const std::vector<int> ring = order_ring(pointers);
  EXPECT_EQ(ring.at(0), 0);
  EXPECT_EQ(std::set(ring.begin(), ring.end()).size(), gpus.size());
  std::map<Distance, int> hops;
  for (size_t i = 0; i < ring.size(); ++i)
    ++hops[distance(sites[ring[i]], sites[ring[(i + 1) % ring.size()]])];
  return hops;
}

Topology discover_sample(const char* nvml_library, const std::string& name = "machine") {
  setenv("HWLOC_XMLFILE", (GPUCOLL_SOURCE "/tests/support/" + name + ".xml").c_str(), 1);
  Topology found = discover_topology(nvml_library, {});
  unsetenv("HWLOC_XMLFILE");
  return found;
}

TEST(Topology, IsDiscoveredWithHwlocAlone) {
  const Topology found = discover_sample("no-such-library.so");
  const std::vector<std::string> bridges = {"host 0000:00:00.0", "0000:00:01.0"};
  Topology expected = {{{"0000:03:00.0", 1, bridges}, {"0000:04:00.0", 1, bridges}},
                       {{"mlx5_0:2", 1, bridges}}};
  for (Topology::Part& gpu : expected.gpus) gpu.evidence = Evidence::none;
  ASSERT_TRUE(found == expected);
  EXPECT_EQ(distance(found.gpus[0].site(), found.gpus[1].site()), Distance::pcie_switch);
  EXPECT_TRUE(discover_sample("libm.so.6") == expected) << "a library without NVML's functions";
}

TEST(Topology, GetsItsNvlinksFromNvml) {
#ifndef GPUCOLL_WITH_CUDA
  GTEST_SKIP() << "a build without CUDA";
#endif
  Topology expected = discover_sample("no-such-library.so");
  expected.gpus.at(0).evidence = Evidence::nvml;
  expected.gpus.at(0).nvswitch_links = 1;
  expected.gpus.at(0).nvlinks.assign(2, pci_address(0, 4, 0, 0));
  const Topology found = discover_sample("tests/.libs/pretend_nvml.so");
  ASSERT_TRUE(found == expected);
  EXPECT_EQ(distance(found.gpus[0].site(), found.gpus[1].site()), Distance::nvlink);
  EXPECT_EQ(distance(found.gpus[1].site(), found.gpus[0].site()), Distance::nvlink);
}

TEST(Topology, AsksNvmlAboutAGpuThatHwlocLacks) {
#ifndef GPUCOLL_WITH_CUDA
  GTEST_SKIP() << "a build without CUDA";
#endif
  DeviceInfo device{};
  device.pci = pci_address(0, 3, 0, 0);
  const Site site = find_site({}, device, "tests/.libs/pretend_nvml.so");
  EXPECT_EQ(site.nvswitch_links, 1);
  EXPECT_EQ(describe_evidence(site), "NVLinks found by NVML; not in hwloc's PCI tree");

  device.pci = pci_address(0, 5, 0, 0);
  const Site in_vm = find_site({}, device, "tests/.libs/pretend_nvml.so");
  EXPECT_EQ(in_vm.nvswitch_links, 3) << "links with unknown ends lead to an NVSwitch";
  EXPECT_FALSE(in_vm.certain);
}

TEST(Topology, HasTheNumaNodeOutsideTheCpusetAndBesideGpuMemory) {
  const Topology found = discover_sample("no-such-library.so", "grace");
  EXPECT_EQ(found.gpus.at(0).numa, 1);
  EXPECT_EQ(found.gpus.at(1).numa, -1);
  EXPECT_TRUE(found.has_nvswitch);
}

TEST(Rates, FollowTheGeneration) {
  const auto rate = [](const char* name, int a, int b) {
    const Topology topology = sample(name);
    return rate_between(topology.gpus[a].site(), topology.gpus[b].site());
  };
  EXPECT_EQ(rate("nvswitch-8", 0, 7), 370'080);
  EXPECT_EQ(rate("nvswitch-8-b200", 0, 7), 721'800);
  EXPECT_EQ(rate("gh200-4", 0, 3), 123'360);
  EXPECT_EQ(rate("nvlink-pairs-4", 0, 1), 240'000);
  EXPECT_EQ(rate("nvlink-pairs-4", 0, 2), 12'000);
  EXPECT_EQ(rate("pcie-2-sockets", 0, 1), 24'000);
  EXPECT_EQ(pcie_rate_of(3), 12'000);
  EXPECT_EQ(pcie_rate_of(5, 8), 24'000);
}

TEST(Rates, IgnoreThePcieLaneOfAGh200) {
  DeviceInfo device{};
  const Topology::Part gpu{.name = "0009:01:00.0", .pcie_rate = pcie_rate_of(4, 1)};
  EXPECT_EQ(place_gpu({}, gpu, device).pcie_rate, 1500);
  device.c2c = true;
  EXPECT_EQ(place_gpu({}, gpu, device).pcie_rate, 48'000);
}

TEST(Topology, ARingCrossesSocketsOnlyTwice) {
  const std::map<Distance, int> expected = {
      {Distance::pcie_switch, 4}, {Distance::host_bridge, 2}, {Distance::system, 2}};
  EXPECT_EQ(hops_of_ring(sample("pcie-2-sockets"), {0, 4, 2, 6, 1, 5, 3, 7}), expected);
}

TEST(Topology, ARingKeepsToNvlinkInAnyRankOrder) {
  Topology cube = sample("pcie-2-sockets");
  for (int gpu = 0; gpu < 8; ++gpu) {
    for (const int bit : {1, 2, 4})
      cube.gpus[gpu].nvlinks.push_back(cube.gpus[gpu ^ bit].site().pci);
  }
  Draw draw({1});
  std::vector gpus = {0, 1, 2, 3, 4, 5, 6, 7};
  for (int trial = 0; trial < 100; ++trial) {
    draw.shuffle(gpus);
    ASSERT_EQ(hops_of_ring(cube, gpus)[Distance::nvlink], 8);
  }
}

TEST(Topology, EachGpuGetsItsNearestNics) {
  Topology topology = sample("nvswitch-8");
  for (int gpu = 0; gpu < 8; ++gpu)
    EXPECT_EQ(nics_of(topology, gpu), fmt::format("mlx5_{}:1 ", gpu));
  // Without bridges, a socket's four NICs are equally near to its four GPUs, and later its two.
  for (Topology::Part& nic : topology.nics) nic.bridges.clear();
  EXPECT_EQ(nics_of(topology, 6), "mlx5_6:1 ");
  topology.gpus.resize(6);
  EXPECT_EQ(nics_of(topology, 5), "mlx5_5:1 mlx5_7:1 ");
  EXPECT_EQ(nics_of(sample("nvlink-mesh-4"), 3), "mlx5_1:1 ");
}

int memory_policy() {
  int policy = -1;
  syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0);
  return policy;
}

TEST(Locality, BindsMemoryOnlyWhileItIsAllocated) {
  if (memory_policy() != 0) GTEST_SKIP() << "the kernel has no memory policies, or one is set";
  std::vector<int> policies;
  for (const int numa : {0, -1, 9999})
    allocate_near(numa, [&] { policies.push_back(memory_policy()); });
  EXPECT_NE(policies.at(0), 0);
  EXPECT_EQ(policies.at(1), 0);
  EXPECT_EQ(policies.at(2), 0);
  EXPECT_EQ(memory_policy(), 0);
}

TEST(Locality, LetsAThreadLeaveItsRanksCore) {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  if (CPU_COUNT(&cores) < 2) GTEST_SKIP() << "there is one core";
  std::jthread([&] {
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    run_near(0);
    sched_getaffinity(0, sizeof cores, &cores);
  }).join();
  EXPECT_GT(CPU_COUNT(&cores), 1);
}

TEST(Slots, AreOnTheGpuOnlyIfGpuDirectRdmaIsUsable) {
  const SlotFacts best{true, "mlx5_0:1", true, Distance::pcie_switch, RdmaWrites::need_flush};
  const auto reason_if = [&](auto change) {
    SlotFacts facts = best;
    change(facts);
    const SlotChoice choice = choose_slots(GPUCOLL_GDR_AUTO, facts);
    return choice.in_device ? "device" : choice.reason.substr(0, 24);
  };
  EXPECT_EQ(reason_if([](SlotFacts&) {}), "device");
  EXPECT_EQ(reason_if([](SlotFacts& f) { f.ucx_has_cuda = false; }), "UCX has no CUDA support,");
  EXPECT_EQ(reason_if([](SlotFacts& f) { f.nics = ""; }), "no RDMA NIC is in use");
  EXPECT_EQ(reason_if([](SlotFacts& f) { f.nics_reach_gpu = false; }), "mlx5_0:1 cannot register");
  EXPECT_EQ(reason_if([](SlotFacts& f) { f.distance = Distance::host_bridge; }),
            "mlx5_0:1 shares no PCIe ");
  EXPECT_EQ(reason_if([](SlotFacts& f) { f.writes = RdmaWrites::unordered; }),
            "the GPU can neither orde");
  for (const Distance way : {Distance::numa, Distance::system}) {
    EXPECT_EQ(
        choose_slots(GPUCOLL_GDR_AUTO, {true, "mlx5_0:1", true, way, RdmaWrites::ordered, true})
            .in_device,
        way == Distance::numa)
        << "over NVLink-C2C";
  }
  EXPECT_FALSE(choose_slots(GPUCOLL_GDR_OFF, best).in_device);
  EXPECT_TRUE(choose_slots(GPUCOLL_GDR_ON, {true, "", false, Distance::system, RdmaWrites::ordered})
                  .in_device);
  EXPECT_THROW(
      choose_slots(GPUCOLL_GDR_ON, {false, "", false, Distance::system, RdmaWrites::ordered}),
      Error);
}

using TopologyFile = ScratchFile<load_topology>;

TEST_F(TopologyFile, IsReadAsItWasSaved) {
  for (const char* name : {"nvswitch-8", "nvlink-mesh-4", "pcie-2-sockets", "gh200-4"}) {
    save_topology(sample(name), path);
    EXPECT_TRUE(load_topology(path) == sample(name)) << name;
  }
}

TEST_F(TopologyFile, MayGiveRatesThatOverrideTheGeneration) {
  const Topology topology = read(
      R"({"version": 1, "gpus": [{"pci": "0:1:0.0", "sm": 100, "nvlink_rate": 7000, "pcie_rate": 900}]})");
  EXPECT_EQ(topology.gpus.at(0).site().nvlink_rate, 7000);
  EXPECT_EQ(topology.gpus.at(0).site().pcie_rate, 900);
  save_topology(topology, path);
  EXPECT_TRUE(load_topology(path) == topology);
  EXPECT_EQ(complaint(R"({"version": 1, "gpus": [{"pci": "0:1:0.0", "nvlink_rate": 25}]})"),
            "gpus[0].nvlink_rate must be a whole number from 100 to 500000");
}

TEST_F(TopologyFile, MayHaveCommentsAndUnusualSpelling) {
  const Topology expected = {{{"0000:3b:00.0", 1}}, {}};
  EXPECT_TRUE(read("\xef\xbb\xbf// mine\r\n{\"gpus\": [{\"numa\": 1.0,\r\n\t\"pci\": \" "
                   "00000000:3B:00.0 \"}], \"version\": 1}") == expected);
}

TEST_F(TopologyFile, MayHaveSpacesAroundAName) {
  EXPECT_EQ(read(R"({"version": 1, "nics": [{"name": " mlx5_0:1 "}]})").nics.at(0).name,
            "mlx5_0:1");
}

TEST_F(TopologyFile, ErrorsNameThePlaceAndTheCause) {
  const std::string start = R"({"version": 1, "gpus": [{"pci": "0000:3b:00.0")";
  EXPECT_EQ(complaint(start + R"(, "numa": "0"}]})"),
            "gpus[0].numa must be a whole number from -1 to 65535");
  EXPECT_EQ(complaint(start + R"(, "nvlinks": ["0:1:0.0"]}]})"),
            "gpus[0].nvlinks[0] is not a GPU in this file");
  EXPECT_EQ(complaint(start + R"(}, {"pci": "0:3B:0.0"}]})"), "gpus[1] repeats \"0000:3b:00.0\"");
  EXPECT_EQ(complaint(start + R"(}, {"pci": "3b:00.0"}]})"),
            "gpus[1].pci must be a PCI address, such as \"0000:3b:00.0\"");
  EXPECT_EQ(complaint(start + R"(}, {}]})"), "gpus[1] lacks \"pci\"");
  EXPECT_TRUE(
      complaint(start + R"(, "nuam": 0}]})").starts_with("gpus[0] has the unknown key \"nuam\""));
  EXPECT_TRUE(complaint(start + "},\n]}").starts_with("parse error at line 2, column 1"));
  EXPECT_EQ(complaint(R"({"version": 2})"), "the file has version 2, which needs a later gpucoll");
  EXPECT_EQ(complaint({"\xff\xfe{\0}\0", 6}), "it is not UTF-8 text");
  EXPECT_EQ(complaint(std::string(2 << 20, ' ')), "it is larger than 1 MiB");
}

TEST_F(TopologyFile, IsReadOrRefusedAfterRandomDamage) {
  save_topology(sample("nvlink-mesh-4"), path);
  std::string whole;
  std::getline(std::ifstream(path), whole, '\0');
  Draw draw({2});
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string damaged = whole;
    damaged.replace(draw.bits() % whole.size(), draw.between(0, 3), draw.between(0, 2),
                    static_cast<char>(draw.between(0, 255)));
    refused += complaint(damaged).empty() ? 0 : 1;  // any other exception fails the test
  }
  EXPECT_GT(refused, 300);
}

}  // namespace
}  // namespace gpucoll::test
