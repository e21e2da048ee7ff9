// Fault injection for tests: the effects of coll_gpucoll_fault.
#pragma once

#include "backends/device.hpp"
#include "util/settings.h"

namespace gpucoll {

/// Returns a device that fails as `fault` says, or `device` itself if there is no fault.
std::unique_ptr<Device> with_faults(std::unique_ptr<Device> device, gpucoll_fault fault);

}  // namespace gpucoll
