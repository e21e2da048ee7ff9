// Loads hwloc's topology, and places memory and threads on NUMA nodes. Placement is best effort:
// if the NUMA node is unknown or the system refuses, nothing changes.
#pragma once

#include <functional>
#include <memory>

struct hwloc_topology;

namespace gpucoll {

using Hwloc = std::shared_ptr<hwloc_topology>;

/// Finds NUMA nodes and processors, and also PCI devices if `with_devices` is set.
Hwloc load_hwloc(bool with_devices);

/// Calls `allocate` with the calling thread's memory bound to a NUMA node.
void allocate_near(int numa, const std::function<void()>& allocate);
/// Binds the calling thread to all the processors of a NUMA node.
void run_near(int numa);

}  // namespace gpucoll
