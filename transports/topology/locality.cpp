#include "transports/topology/locality.hpp"

#include <hwloc.h>

#include "util/error.hpp"

namespace gpucoll {

Hwloc load_hwloc(bool with_devices) {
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
  if (hwloc_topology_load(handle) != 0) throw failure_of("hwloc_topology_load");
  return hwloc;
}

void allocate_near(int numa, const std::function<void()>& allocate) {
  constexpr int kFlags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
  const Hwloc hwloc = numa >= 0 ? load_hwloc(false) : nullptr;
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
  if (numa < 0) return;
  const Hwloc hwloc = load_hwloc(false);
  if (hwloc_obj_t node = hwloc_get_numanode_obj_by_os_index(hwloc.get(), numa)) {
    hwloc_set_cpubind(hwloc.get(), node->cpuset, HWLOC_CPUBIND_THREAD);
  }
}

}  // namespace gpucoll
