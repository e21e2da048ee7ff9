// What a job has taken of the machine.
#pragma once

#include <mpi.h>

#include <cstdint>

namespace gpucoll::test {

/// Leaves the GPU idle for a second, with a few MPI calls in which gpucoll can release memory.
void settle(MPI_Comm comm);

/// The device memory that all ranks hold together, give or take a constant. Collective.
int64_t device_bytes(MPI_Comm comm);
/// The same, after `settle`.
int64_t settled_device_bytes(MPI_Comm comm);

int64_t open_descriptors();
int64_t heap_bytes();

}  // namespace gpucoll::test
