// A Graphviz picture of a node's links, and of the rings and trees that a job's plans form on them.
#pragma once

#include "tools/info/machine.hpp"

namespace gpucoll::info {

/// The file's extension selects the format. Every format but .dot needs Graphviz's `dot`.
void draw(const Machine& machine, const Job& job, const std::string& path);

}  // namespace gpucoll::info
