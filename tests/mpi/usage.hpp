// What a job has taken of the machine.
#pragma once

#include <mpi.h>

#include <cstdint>

namespace gpucoll::test {

/// The device memory that all ranks hold together, give or take a constant. Collective.
int64_t device_bytes(MPI_Comm comm);
/// The same, after a second without any MPI call.
int64_t settled_device_bytes(MPI_Comm comm);

int64_t open_descriptors();
int64_t heap_bytes();

}  // namespace gpucoll::test
