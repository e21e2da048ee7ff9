// Tests what sysfs and topology files say about NICs, and which NICs count as the compute fabric.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "tests/support/scratch_file.hpp"
#include "transports/topology/rates.hpp"
#include "transports/ucx/slots.hpp"

namespace gpucoll::test {
namespace {

using enum LinkLayer;
using Nic = Topology::Part;

class Sysfs : public testing::Test {
 protected:
  ~Sysfs() override { std::filesystem::remove_all(root); }

  void write(const std::string& name, const std::string& line) const {
    const std::filesystem::path file = root / "class" / name;
    create_directories(file.parent_path());
    std::ofstream(file) << line << '\n';
  }

  void add_port(const std::string& device, const char* driver, const char* link_layer,
                const char* rate, const std::vector<std::string>& gids,
                const char* state = "4: ACTIVE") const {
    const std::string port = "infiniband/" + device + "/ports/2/";
    write(port + "state", state);
    write(port + "link_layer", link_layer);
    write(port + "rate", rate);
    for (size_t i = 0; i < gids.size(); ++i) write(fmt::format("{}gids/{}", port, i), gids[i]);
    const std::filesystem::path pci = root / "class/infiniband" / device / "device";
    create_directory(pci);
    create_symlink(std::filesystem::path("../drivers") / driver, pci / "driver");
  }

  const std::filesystem::path root = fmt::format("{}sysfs-{}", testing::TempDir(), getpid());
};

Nic nic(const std::string& name, LinkLayer link_layer, int gbps, const char* subnet = "") {
  return {.name = name, .link_layer = link_layer, .gbps = gbps, .subnet = subnet};
}

TEST_F(Sysfs, GivesEachActivePortsLinkLayerSpeedAndSubnet) {
  EXPECT_TRUE(read_ports(root).empty());
  const std::string link_local = "fe80:0000:0000:0000:0a0b:0cff:fe0d:0e0f";
  const std::string unused = "0000:0000:0000:0000:0000:0000:0000:0000";
  const std::string loopback = "0000:0000:0000:0000:0000:ffff:7f00:0001";
  add_port("a", "mlx5_core", "InfiniBand", "400 Gb/sec (4X NDR)",
           {"fe80:0000:0000:0007:0001:0002:0003:0004"});
  add_port("b", "mlx5_core", "InfiniBand", "10 Gb/sec (4X SDR)", {link_local}, "1: DOWN");
  add_port("c", "mlx5_core", "Ethernet", "100 Gb/sec (2X HDR)", {link_local, unused, loopback});
  add_port("d", "mlx5_core", "Ethernet", "2.5 Gb/sec (1X SDR)", {link_local, "", unused});
  add_port("e", "efa", "Unknown", "100 Gb/sec (4X EDR)", {link_local});
  add_port("f", "hfi1", "InfiniBand", "100 Gb/sec (4X EDR)", {link_local});
  write("cxi/cxi0/device/net/hsn0/speed", "400000");
  write("cxi/cxi1/device/vendor", "0x17db");
  const std::vector expected = {nic("a:2", infiniband, 400, "fe80:0000:0000:0007"),
                                nic("c:2", ethernet, 100, "127.0.0.0/8"),
                                nic("d:2", ethernet, 2),
                                nic("e:2", efa, 100),
                                nic("f:2", omni_path, 100, "fe80:0000:0000:0000"),
                                nic("cxi0", slingshot, 400),
                                nic("cxi1", slingshot, 200)};
  const std::vector found = read_ports(root);
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(found[i] == expected[i]) << found[i].name;
}

TEST(Nics, GetTheirPositionsFromHwlocAndTheRestFromSysfs) {
  const std::vector ports = {nic("mlx5_0:2", infiniband, 200, "x"), nic("rxe0:1", ethernet, 2)};
  setenv("HWLOC_XMLFILE", GPUCOLL_SOURCE "/tests/support/machine.xml", 1);
  const Topology found = discover_topology("no-such-library.so", ports);
  unsetenv("HWLOC_XMLFILE");
  std::vector expected = ports;
  expected[0].numa = 1;
  expected[0].bridges = {"host 0000:00:00.0", "0000:00:01.0"};
  EXPECT_TRUE(found.nics == expected);
}

struct Ports {
  int count;
  LinkLayer link_layer;
  int gbps;
};

/// The other ports come first, and share the GPU's PCIe switch. The fabric's are on another socket.
void expect_fabric(Ports fabric, Ports other) {
  const std::vector<std::string> bridges = {"host", "port"};
  Topology topology{{{"0000:01:00.0", 0, bridges}}, {}};
  for (int i = 0; i < other.count; ++i)
    topology.nics.emplace_back(nic("other", other.link_layer, other.gbps)).bridges = bridges;
  topology.nics.insert(topology.nics.end(), fabric.count,
                       nic("fabric", fabric.link_layer, fabric.gbps));
  std::vector<std::string> names;
  for (const Nic* each : topology.nics_for(topology.gpus[0].site())) names.push_back(each->name);
  EXPECT_EQ(names, std::vector<std::string>(fabric.count, "fabric"))
      << name_of(fabric.link_layer) << " of " << fabric.gbps << " Gb/s";
}

TEST(Nics, OfTheComputeFabricWinOverNearerOnes) {
  expect_fabric({1, infiniband, 200}, {1, ethernet, 25});
  expect_fabric({1, infiniband, 100}, {2, ethernet, 100});
  expect_fabric({8, infiniband, 200}, {2, ethernet, 400});
  expect_fabric({1, infiniband, 400}, {2, infiniband, 200});
  expect_fabric({8, infiniband, 100}, {2, infiniband, 200});
  expect_fabric({8, ethernet, 200}, {2, infiniband, 200});
  expect_fabric({2, ethernet, 400}, {4, ethernet, 25});
  expect_fabric({4, slingshot, 200}, {1, ethernet, 100});
  expect_fabric({1, unknown, 0}, {1, unknown, 100});
}

TEST(Nics, GiveEachGpuAShareOfTheFabricsSpeed) {
  Topology topology = load_topology(GPUCOLL_SOURCE "/topologies/nvswitch-8.json");
  EXPECT_EQ(nic_rate(topology), 47'000);
  for (Nic& each : topology.nics) each.gbps = 800;
  EXPECT_EQ(nic_rate(topology), 94'000);
  for (int i = 0; i < 4; ++i) topology.nics[i].gbps = 25;
  EXPECT_EQ(nic_rate(topology), 47'000);
  topology.nics.clear();
  EXPECT_EQ(nic_rate(topology), 0);
}

TEST(Nics, MayFormAFabricThatUcxLacks) {
  const auto lacks = [](LinkLayer link_layer, bool has_rdma, bool has_srd) {
    const Topology topology{{}, {nic("management", ethernet, 25), nic("fabric", link_layer, 100)}};
    return ucx_lacks_fabric(topology, has_rdma, has_srd);
  };
  EXPECT_TRUE(lacks(slingshot, true, true));
  EXPECT_TRUE(lacks(omni_path, true, true));
  EXPECT_TRUE(lacks(efa, true, false));
  EXPECT_FALSE(lacks(efa, true, true));
  EXPECT_TRUE(lacks(infiniband, false, false));
  EXPECT_FALSE(lacks(infiniband, true, false));
  EXPECT_FALSE(lacks(ethernet, true, false));
  EXPECT_FALSE(ucx_lacks_fabric({}, false, false));
}

using NicsInAFile = ScratchFile<load_topology>;

TEST_F(NicsInAFile, KeepWhatItSaysAndGetTheRestFromSysfs) {
  Topology topology = read(R"({"version": 1, "nics": [
    {"name": "a", "link_layer": "omni-path", "gbps": 100, "subnet": "rail 0"}, {"name": "b"}]})");
  save_topology(topology, path);
  EXPECT_TRUE(load_topology(path) == topology);
  topology.complete_nics(
      std::vector{nic("a", efa, 1, "x"), nic("b", efa, 2, "y"), nic("c", efa, 3, "z")});
  const std::vector expected = {nic("a", omni_path, 100, "rail 0"), nic("b", efa, 2, "y")};
  EXPECT_TRUE(topology.nics == expected);
}

TEST_F(NicsInAFile, MustHaveAKnownLinkLayerAndASpeed) {
  EXPECT_TRUE(complaint(R"({"version": 1, "nics": [{"name": "a", "link_layer": "ib"}]})")
                  .starts_with("nics[0].link_layer is \"ib\", and must be one of"));
  EXPECT_EQ(complaint(R"({"version": 1, "nics": [{"name": "a", "gbps": 47000}]})"),
            "nics[0].gbps must be a whole number from 1 to 10000");
}

}  // namespace
}  // namespace gpucoll::test
