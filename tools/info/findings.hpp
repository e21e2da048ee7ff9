// Prints what a machine has, with the reason and the remedy for each part that gpucoll cannot use.
#pragma once

#include <ostream>

#include "tools/info/machine.hpp"

namespace gpucoll::info {

void print_findings(std::ostream& out, const Machine& machine);

}  // namespace gpucoll::info
