// Finds this machine's topology (PCIe and NUMA from hwloc, NVLink from NVML), and places memory and
// threads on its NUMA nodes.

#include <hwloc.h>

#include <algorithm>
#include <mutex>

#include "transports/topology/nvml.hpp"
#include "util/error.hpp"

namespace gpucoll {
namespace {

using Hwloc = std::shared_ptr<hwloc_topology>;

/// Finds NUMA nodes and processors, and also PCI devices if `with_devices` is set.
Hwloc load_hwloc(bool with_devices) {
  // Several ranks may live in one process, and hwloc's use of libudev is not thread-safe.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) throw failure_of("hwloc_topology_init");
  Hwloc hwloc(handle, hwloc_topology_destroy);
  // These plugins would start GPU runtimes, or move this thread from core to core.
  for (const char* name : {"cuda", "nvml", "opencl", "gl", "rsmi", "levelzero", "x86"}) {
    hwloc_topology_set_components(handle, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, name);
  }
  hwloc_topology_set_cache_types_filter(handle, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_io_types_filter(
      handle, with_devices ? HWLOC_TYPE_FILTER_KEEP_IMPORTANT : HWLOC_TYPE_FILTER_KEEP_NONE);
  if (with_devices) {
    // Some versions of hwloc do not count an NVSwitch as important.
    hwloc_topology_set_type_filter(handle, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    // A device's NUMA node may lie outside this process's cpuset.
    hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  }
  if (hwloc_topology_load(handle) != 0) throw failure_of("hwloc_topology_load");
  return hwloc;
}

/// Null if the NUMA node is unknown or hwloc fails, since placement is best effort.
Hwloc load_for_placement(int numa) try {
  return numa >= 0 ? load_hwloc(false) : nullptr;
} catch (const Error&) {
  return nullptr;
}

std::string name_of(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci) {
  return pci_text(pci_address(pci.domain, pci.bus, pci.dev, pci.func));
}

/// Returns the NUMA node of the processors that a device is attached to, or -1 if they have
/// several. Nodes for the memory of a GH200, or for other special memory, may be just as near.
/// Linux gives those higher numbers.
int numa_node_of(hwloc_topology_t hwloc, hwloc_obj_t device) {
  const hwloc_obj* above = hwloc_get_non_io_ancestor_obj(hwloc, device);
  for (int index = -1; (index = hwloc_bitmap_next(above->nodeset, index)) >= 0;) {
    const hwloc_obj* node = hwloc_get_numanode_obj_by_os_index(hwloc, index);
    if (node == nullptr ||
        (node->subtype != nullptr && std::string_view(node->subtype) == "GPUMemory"))
      continue;
    return hwloc_bitmap_isincluded(above->cpuset, node->cpuset) != 0 ? index : -1;
  }
  return -1;
}

Topology::Part locate(hwloc_topology_t hwloc, hwloc_obj_t object, std::string name) {
  Topology::Part part{std::move(name), numa_node_of(hwloc, object)};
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
  constexpr unsigned kNvswitchClass = 0x0680;
  constexpr std::string_view kActive = "4";
  const Hwloc hwloc = load_hwloc(true);
  Topology topology;
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_pcidev(hwloc.get(), device));) {
    const auto& pci = device->attr->pcidev;
    if (pci.vendor_id != kNvidia) continue;
    if (pci.class_id == kNvswitchClass) topology.has_nvswitch = true;
    if (pci.class_id >> 8 != kDisplayClass) continue;
    topology.gpus.emplace_back(locate(hwloc.get(), device, name_of(pci))).evidence = Evidence::none;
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

}  // namespace

Topology discover_topology(const char* nvml_library, std::span<const Topology::Part> ports) {
  Topology topology = read_hwloc();
  topology.complete_nics(ports);
  for (const Topology::Part& port : ports) {
    if (std::ranges::count(topology.nics, port.name, &Topology::Part::name) == 0)
      topology.nics.push_back(port);
  }
  read_nvml(nvml_library, topology.gpus);
  return topology;
}

void allocate_near(int numa, const std::function<void()>& allocate) {
  constexpr int kFlags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
  const Hwloc hwloc = load_for_placement(numa);
  hwloc_obj_t node = hwloc ? hwloc_get_numanode_obj_by_os_index(hwloc.get(), numa) : nullptr;
  const std::shared_ptr<hwloc_bitmap_s> before(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  hwloc_membind_policy_t policy{};
  if (node == nullptr || hwloc_get_membind(hwloc.get(), before.get(), &policy, kFlags) != 0) {
    return allocate();
  }
  // hwloc reports the default policy as first touch. Restoring that would disable NUMA balancing.
  if (policy == HWLOC_MEMBIND_FIRSTTOUCH) policy = HWLOC_MEMBIND_DEFAULT;
  const std::shared_ptr<void> restore(
      nullptr, [&](void*) { hwloc_set_membind(hwloc.get(), before.get(), policy, kFlags); });
  hwloc_set_membind(hwloc.get(), node->nodeset, HWLOC_MEMBIND_BIND, kFlags);
  allocate();
}

void run_near(int numa) {
  const Hwloc hwloc = load_for_placement(numa);
  if (!hwloc) return;
  if (hwloc_obj_t node = hwloc_get_numanode_obj_by_os_index(hwloc.get(), numa)) {
    hwloc_set_cpubind(hwloc.get(), node->cpuset, HWLOC_CPUBIND_THREAD);
  }
}

}  // namespace gpucoll
