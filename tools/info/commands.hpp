// What gpucoll-info can do. Each function has a source file of its own.
#pragma once

#include <ostream>

#include "tools/info/machine.hpp"
#include "tools/info/options.hpp"

namespace gpucoll::info {

/// Prints what a machine has, with the reason and the remedy for each part that gpucoll cannot use.
void print_findings(std::ostream& out, const Machine& machine);

/// Prints the route that each call of a job would take, and the cost model's estimate of its time.
void print_plans(const Job& job, const Options& options);

/// The file's extension selects the format. Every format but .dot needs Graphviz's `dot`.
void draw(const Machine& machine, const Job& job, const std::string& path);

/// Starts and ends MPI. Returns whether nothing has failed.
bool self_test(const std::string& report);

}  // namespace gpucoll::info
