// What a machine has, and for whatever gpucoll cannot use, the reason and the remedy.
#pragma once

#include <ostream>

#include "tools/info/machine.hpp"

namespace gpucoll::info {

void print_findings(std::ostream& out, const Machine& machine);

}  // namespace gpucoll::info
