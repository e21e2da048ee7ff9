// A test's view into the gpucoll that Open MPI has loaded: its settings, and the paths calls took.
#pragma once

#include <functional>
#include <string>

#include "core/call/services.h"
#include "util/statistics.hpp"

namespace gpucoll::test {

/// Needs MPI_Init. A change must be made on all ranks, while no call is pending.
gpucoll_settings& settings();

struct Traffic {
  uint64_t messages;
  uint64_t bytes;
};

/// All that this process has sent to other nodes.
Traffic network_traffic();

/// The ranks of one node, real or virtual, get the same value.
uint64_t node_id();

/// One of an MPI_Comm's counters.
uint64_t counted(void* comm, gpucoll_counter counter);

/// The number of mappings that peers have of this process's buffers.
uint64_t mappings_by_peers();

/// Whether this rank would vote on a Bcast from rank 0 of an MPI_Comm, even with a host buffer.
bool is_invited_to_bcast(void* comm, uint64_t bytes);

/// Sets coll_gpucoll_fault, and has later calls open their devices anew, so that it takes effect.
/// They warn of a fallback again, too. No rank may have a call pending.
void set_fault(int fault);

/// Makes a blocking call, and returns `Route::describe` for it, or "no route".
std::string route_of(const std::function<void()>& call);

/// What has been counted since this was last called.
Statistics::Table take_statistics();

/// The paths that a collective, such as "iallreduce", took: "ring/ll", or "staged+stock".
std::string paths_of(const Statistics::Table& table, const std::string& collective);

/// The same, with "kernels" for all that name an algorithm.
std::string kinds_of(const Statistics::Table& table, const std::string& collective);

}  // namespace gpucoll::test
