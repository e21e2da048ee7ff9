// hwloc's view of this machine, and the placing of memory and threads in it.
#pragma once

#include <functional>
#include <memory>

struct hwloc_topology;

namespace gpucoll {

using Hwloc = std::shared_ptr<hwloc_topology>;

/// Only NUMA nodes and processors, unless `with_devices`.
Hwloc load_hwloc(bool with_devices);

// Placement is advice. Where the NUMA node is unknown or the system refuses, nothing changes.

/// Memory that `allocate` touches first comes from a NUMA node.
void allocate_near(int numa, const std::function<void()>& allocate);
/// Lets the calling thread run on any processor of a NUMA node.
void run_near(int numa);

}  // namespace gpucoll
