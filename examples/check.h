/* Helpers for the examples: stop at the first error, and spread the ranks over the GPUs. */
#ifndef GPUCOLL_EXAMPLES_CHECK_H
#define GPUCOLL_EXAMPLES_CHECK_H

#include <cuda_runtime_api.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(int holds, const char* complaint) {
  if (holds) return;
  fprintf(stderr, "%s\n", complaint);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static inline void check_cuda(cudaError_t error) {
  require(error == cudaSuccess, cudaGetErrorString(error));
}

static inline void start(int* argc, char*** argv, int* rank, int* ranks) {
  int gpus = 0;
  MPI_Init(argc, argv);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, ranks);
  check_cuda(cudaGetDeviceCount(&gpus));
  check_cuda(cudaSetDevice(*rank % gpus));
}

#endif
