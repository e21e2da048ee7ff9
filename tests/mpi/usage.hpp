// Measures the memory and file descriptors that a job uses.
#pragma once

#include <mpi.h>

#include <cstdint>

namespace gpucoll::test {

/// Leaves the GPU idle for a second, with a few MPI calls in which gpucoll can release memory.
void settle(MPI_Comm comm);

/// The device memory that all ranks hold together, plus an unknown constant. It is collective.
int64_t device_bytes(MPI_Comm comm);
/// Like `device_bytes`, but calls `settle` first.
int64_t settled_device_bytes(MPI_Comm comm);

int64_t open_descriptors();
int64_t heap_bytes();

}  // namespace gpucoll::test
