// Loads and saves a topology as a JSON file. docs/topology.md describes the format.

#include "transports/topology/topology.hpp"
#include "util/json_file.hpp"

namespace gpucoll {
namespace {

constexpr int kTopologyVersion = 1;
constexpr size_t kMaxParts = 256;

PciAddress address_in(const Field& field) {
  const PciAddress address = parse_pci(field.name()).value_or(0);
  field.require(address != 0, "must be a PCI address, such as \"0000:3b:00.0\"");
  return address;
}

void add_part(std::vector<Topology::Part>& parts, const Field& field, const std::string& name) {
  field.require(std::ranges::count(parts, name, &Topology::Part::name) == 0, "repeats {}",
                Json(name).dump());
  Topology::Part& part = parts.emplace_back(Topology::Part{name});
  if (field.has("numa")) part.numa = field["numa"].number(-1, UINT16_MAX);
  for (const Field& bridge : field.list("bridges", Site::kMaxBridges)) {
    part.bridges.push_back(bridge.name());
  }
}

void add_nvlinks(Topology& topology, Topology::Part& gpu, const Field& field) {
  if (field.has("nvswitch_links")) {
    gpu.nvswitch_links = field["nvswitch_links"].number(0, Site::kMaxNvlinks);
  }
  for (const Field& end : field.list("nvlinks", Site::kMaxNvlinks)) {
    end.require(topology.find_gpu(address_in(end)) != nullptr, "is not a GPU in this file");
    gpu.nvlinks.push_back(address_in(end));
  }
}

void add_rates(Topology::Part& gpu, const Field& field) {
  constexpr int kMinRate = 100;
  constexpr int kMaxRate = 500'000;
  if (field.has("sm")) gpu.capability = field["sm"].number(10, 999);
  if (field.has("nvlink_rate")) gpu.nvlink_rate = field["nvlink_rate"].number(kMinRate, kMaxRate);
  if (field.has("pcie_rate")) gpu.pcie_rate = field["pcie_rate"].number(kMinRate, kMaxRate);
}

void add_port(Topology::Part& nic, const Field& field) {
  constexpr int kMaxGbps = 10'000;
  if (field.has("link_layer"))
    nic.link_layer = static_cast<LinkLayer>(field["link_layer"].choice(kLinkLayerNames));
  if (field.has("gbps")) nic.gbps = field["gbps"].number(1, kMaxGbps);
  if (field.has("subnet")) nic.subnet = field["subnet"].name();
}

Json describe(const char* key, const Topology::Part& part) {
  return {{key, part.name}, {"numa", part.numa}, {"bridges", part.bridges}};
}

}  // namespace

Topology load_topology(const std::string& path) {
  Topology topology;
  read_json_file("topology", path, kTopologyVersion, [&](const Field& file) {
    file.allow({"version", "gpus", "nics"});
    const std::vector<Field> gpus = file.list("gpus", kMaxParts);
    for (const Field& gpu : gpus) {
      gpu.allow({"pci", "numa", "bridges", "nvswitch_links", "nvlinks", "sm", "nvlink_rate",
                 "pcie_rate"});
      add_part(topology.gpus, gpu, pci_text(address_in(gpu["pci"])));
      add_rates(topology.gpus.back(), gpu);
    }
    for (size_t i = 0; i < gpus.size(); ++i) add_nvlinks(topology, topology.gpus[i], gpus[i]);
    for (const Field& nic : file.list("nics", kMaxParts)) {
      nic.allow({"name", "numa", "bridges", "link_layer", "gbps", "subnet"});
      add_part(topology.nics, nic, nic["name"].name());
      add_port(topology.nics.back(), nic);
    }
  });
  return topology;
}

void save_topology(const Topology& topology, const std::string& path) {
  Json file = {{"version", kTopologyVersion}, {"gpus", Json::array()}, {"nics", Json::array()}};
  for (const Topology::Part& gpu : topology.gpus) {
    Json& entry = file["gpus"].emplace_back(describe("pci", gpu));
    if (gpu.capability > 0) entry["sm"] = gpu.capability;
    if (gpu.nvlink_rate > 0) entry["nvlink_rate"] = gpu.nvlink_rate;
    if (gpu.pcie_rate > 0) entry["pcie_rate"] = gpu.pcie_rate;
    if (gpu.nvswitch_links > 0) entry["nvswitch_links"] = gpu.nvswitch_links;
    for (const PciAddress end : gpu.nvlinks) {
      if (topology.find_gpu(end) != nullptr) entry["nvlinks"].push_back(pci_text(end));
    }
  }
  for (const Topology::Part& nic : topology.nics) {
    Json& entry = file["nics"].emplace_back(describe("name", nic));
    if (nic.link_layer != LinkLayer::unknown) entry["link_layer"] = name_of(nic.link_layer);
    if (nic.gbps > 0) entry["gbps"] = nic.gbps;
    if (!nic.subnet.empty()) entry["subnet"] = nic.subnet;
  }
  write_json_file("topology", path, file.dump(2));
}

}  // namespace gpucoll
