// A topology as a JSON file. docs/topology.md describes the format.

#include <unistd.h>

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "kernels/error.hpp"
#include "transports/topology/topology.hpp"

namespace gpucoll {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr size_t kMostFileBytes = 1 << 20;
constexpr size_t kMostParts = 256;

/// A value, and the way to it for messages.
struct Field {
  const Json& value;
  std::string path;

  template <class... Parts>
  void require(bool holds, const Parts&... complaint) const {
    if (!holds)
      throw Error(Error::Kind::usage, path.empty() ? "the file" : path, ' ', complaint...);
  }

  [[nodiscard]] bool has(const char* key) const { return value.contains(key); }

  Field operator[](const std::string& key) const {
    require(value.contains(key), "lacks ", Json(key));
    return {value[key], path.empty() ? key : text(path, '.', key)};
  }

  void allow(const std::set<std::string>& keys) const {
    require(value.is_object(), "must be an object");
    for (const auto& item : value.items()) {
      require(keys.contains(item.key()), "has the unknown key ", Json(item.key()), ". It takes ",
              Json(keys));
    }
  }

  [[nodiscard]] int number(int least, int most) const {
    require(value.is_number() && value >= least && value <= most && value == value.get<int>(),
            "must be a whole number from ", least, " to ", most);
    return value;
  }

  [[nodiscard]] std::string name() const {
    const std::string typed = value.is_string() ? value.get<std::string>() : "";
    const size_t first = typed.find_first_not_of(" \t");
    require(first != std::string::npos, "must be a name in quotes");
    return typed.substr(first, typed.find_last_not_of(" \t") + 1 - first);
  }

  [[nodiscard]] PciAddress address() const {
    const std::optional address = parse_pci(name());
    require(address.value_or(0) != 0, "must be a PCI address, such as \"0000:3b:00.0\"");
    return *address;  // NOLINT(bugprone-unchecked-optional-access)
  }

  /// A list that is left out is empty.
  [[nodiscard]] std::vector<Field> list(const char* key, size_t most) const {
    std::vector<Field> fields;
    if (!has(key)) return fields;
    const Field all = (*this)[key];
    all.require(all.value.is_array() && all.value.size() <= most, "must be a list of up to ", most);
    for (const Json& item : all.value)
      fields.push_back({item, text(all.path, '[', fields.size(), ']')});
    return fields;
  }
};

void add_part(std::vector<Topology::Part>& parts, const Field& field, const std::string& name) {
  field.require(std::ranges::count(parts, name, &Topology::Part::name) == 0, "repeats ",
                Json(name));
  Topology::Part& part = parts.emplace_back(Topology::Part{name});
  if (field.has("numa")) part.numa = field["numa"].number(-1, UINT16_MAX);
  for (const Field& bridge : field.list("bridges", Site::kMostBridges)) {
    part.bridges.push_back(bridge.name());
  }
}

void add_nvlinks(Topology& topology, Topology::Part& gpu, const Field& field) {
  if (field.has("nvswitch_links")) {
    gpu.nvswitch_links = field["nvswitch_links"].number(0, Site::kMostNvlinks);
  }
  for (const Field& end : field.list("nvlinks", Site::kMostNvlinks)) {
    end.require(topology.find_gpu(end.address()) != nullptr, "is no GPU of this file");
    gpu.nvlinks.push_back(end.address());
  }
}

Topology read(const Field& file) {
  file.require(file.value.is_object(), "must be an object");
  const int version = file["version"].number(1, INT32_MAX);
  file.require(version <= kVersion, "has version ", version, ", which needs a later gpucoll");
  file.allow({"version", "gpus", "nics"});
  Topology topology;
  const std::vector<Field> gpus = file.list("gpus", kMostParts);
  for (const Field& gpu : gpus) {
    gpu.allow({"pci", "numa", "bridges", "nvswitch_links", "nvlinks"});
    add_part(topology.gpus, gpu, pci_text(gpu["pci"].address()));
  }
  for (size_t i = 0; i < gpus.size(); ++i) add_nvlinks(topology, topology.gpus[i], gpus[i]);
  for (const Field& nic : file.list("nics", kMostParts)) {
    nic.allow({"name", "numa", "bridges"});
    add_part(topology.nics, nic, nic["name"].name());
  }
  return topology;
}

Json describe(const char* key, const Topology::Part& part) {
  return {{key, part.name}, {"numa", part.numa}, {"bridges", part.bridges}};
}

}  // namespace

Topology load_topology(const std::string& path) {
  const auto fail = [&](const auto& cause) {
    return Error(Error::Kind::usage, "the topology file ", path, " cannot be used: ", cause);
  };
  std::ifstream file(path, std::ios::binary);
  std::string contents(kMostFileBytes + 1, '\0');
  contents.resize(file.read(contents.data(), std::ssize(contents)).gcount());
  if (contents.size() > kMostFileBytes) throw fail("it is larger than 1 MiB");
  if (!file.eof()) throw fail(std::strerror(errno));
  if (contents.find('\0') != std::string::npos) throw fail("it is not UTF-8 text");
  try {
    return read({Json::parse(contents, nullptr, true, true), ""});
  } catch (const Json::exception& error) {
    throw fail(std::strchr(error.what(), ' ') + 1);  // after the exception's own name
  } catch (const Error& error) {
    throw fail(error.what());
  }
}

void save_topology(const Topology& topology, const std::string& path) {
  Json file = {{"version", kVersion}, {"gpus", Json::array()}, {"nics", Json::array()}};
  for (const Topology::Part& gpu : topology.gpus) {
    Json& entry = file["gpus"].emplace_back(describe("pci", gpu));
    if (gpu.nvswitch_links > 0) entry["nvswitch_links"] = gpu.nvswitch_links;
    for (const PciAddress end : gpu.nvlinks) {
      if (topology.find_gpu(end) != nullptr) entry["nvlinks"].push_back(pci_text(end));
    }
  }
  for (const Topology::Part& nic : topology.nics) file["nics"].push_back(describe("name", nic));
  // Other ranks may be loading the same file, and a failure must leave it whole.
  const std::string draft = text(path, '.', getpid());
  if (!(std::ofstream(draft) << file.dump(2) << std::endl) ||
      std::rename(draft.c_str(), path.c_str()) != 0) {
    const std::string cause = std::strerror(errno);
    std::remove(draft.c_str());
    throw Error(Error::Kind::usage, "the topology cannot be saved to ", path, ": ", cause);
  }
}

}  // namespace gpucoll
