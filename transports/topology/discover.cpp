// Finds this machine's topology: PCIe and NUMA from hwloc, NVLink from NVML.

#include <dlfcn.h>
#include <hwloc.h>

#include <algorithm>

#include "transports/topology/locality.hpp"
#include "transports/topology/topology.hpp"
#include "util/error.hpp"

namespace gpucoll {
namespace {

std::string name_of(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci) {
  return pci_text(pci_address(pci.domain, pci.bus, pci.dev, pci.func));
}

Topology::Part locate(hwloc_topology_t hwloc, hwloc_obj_t object, std::string name) {
  Topology::Part part{std::move(name)};
  const hwloc_const_nodeset_t nodes = hwloc_get_non_io_ancestor_obj(hwloc, object)->nodeset;
  if (hwloc_bitmap_weight(nodes) == 1) part.numa = hwloc_bitmap_first(nodes);
  for (; object != nullptr; object = object->parent) {
    if (object->type != HWLOC_OBJ_BRIDGE) continue;
    const auto& bridge = object->attr->bridge;
    const auto& below = bridge.downstream.pci;
    part.bridges.insert(
        part.bridges.begin(),
        bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST
            ? "host " + pci_text(pci_address(below.domain, below.secondary_bus, 0, 0))
            : name_of(bridge.upstream.pci));
  }
  return part;
}

Topology read_hwloc() {
  constexpr unsigned kNvidia = 0x10de;
  constexpr unsigned kDisplayClass = 0x03;
  constexpr std::string_view kActive = "4";
  const Hwloc hwloc = load_hwloc(true);
  Topology topology;
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_pcidev(hwloc.get(), device));) {
    const auto& pci = device->attr->pcidev;
    if (pci.vendor_id != kNvidia || pci.class_id >> 8 != kDisplayClass) continue;
    topology.gpus.push_back(locate(hwloc.get(), device, name_of(pci)));
  }
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_osdev(hwloc.get(), device));) {
    if (device->attr->osdev.type != HWLOC_OBJ_OSDEV_OPENFABRICS) continue;
    for (int port = 1;; ++port) {
      const char* state =
          hwloc_obj_get_info_by_name(device, fmt::format("Port{}State", port).c_str());
      if (state == nullptr) break;
      if (state != kActive) continue;
      topology.nics.push_back(
          locate(hwloc.get(), device, fmt::format("{}:{}", device->name, port)));
    }
  }
  return topology;
}

/// NVML comes with the driver, and its header with neither that nor every toolkit.
class Nvml {
 public:
  explicit Nvml(const char* library) : library_(dlopen(library, RTLD_NOW | RTLD_NODELETE)) {
    started_ = library_ != nullptr && call("nvmlInit_v2");
  }

  ~Nvml() {
    if (started_) call("nvmlShutdown");
    if (library_ != nullptr) dlclose(library_);
  }

  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;

  void add_links(Topology::Part& gpu) const {
    constexpr int kGpu = 0;
    constexpr int kSwitch = 2;
    void* device = nullptr;
    if (!started_ || !call("nvmlDeviceGetHandleByPciBusId_v2", gpu.name.c_str(), &device)) return;
    for (unsigned link = 0; link < Site::kMaxNvlinks; ++link) {
      int active = 0;
      int kind = 0;
      PciInfo end{};
      if (!call("nvmlDeviceGetNvLinkState", device, link, &active) || active == 0 ||
          !call("nvmlDeviceGetNvLinkRemoteDeviceType", device, link, &kind)) {
        continue;
      }
      if (kind == kSwitch) ++gpu.nvswitch_links;
      if (kind == kGpu && call("nvmlDeviceGetNvLinkRemotePciInfo_v2", device, link, &end)) {
        gpu.nvlinks.push_back(pci_address(end.domain, end.bus, end.device, 0));
      }
    }
    std::ranges::sort(gpu.nvlinks);
  }

 private:
  /// nvmlPciInfo_t.
  struct PciInfo {
    char short_name[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char name[32];
  };

  template <class... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    return function != nullptr && function(arguments...) == 0;
  }

  void* library_;
  bool started_;
};

}  // namespace

Topology discover_topology(const char* nvml_library) {
  Topology topology = read_hwloc();
  if (topology.gpus.size() > 1) {
    const Nvml nvml(nvml_library);
    for (Topology::Part& gpu : topology.gpus) nvml.add_links(gpu);
  }
  return topology;
}

}  // namespace gpucoll
