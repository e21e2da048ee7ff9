/* An ordinary MPI program with its data on the GPU. Nothing in it knows of gpucoll.
 *
 *   mpirun -n 4 --mca coll gpucoll examples/allreduce
 */

#include <cuda_runtime_api.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  int gpus = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(rank % gpus));

  int value = rank + 1;
  void* on_gpu = NULL;
  check(cudaMalloc(&on_gpu, sizeof value));
  check(cudaMemcpy(on_gpu, &value, sizeof value, cudaMemcpyHostToDevice));
  MPI_Allreduce(MPI_IN_PLACE, on_gpu, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  check(cudaMemcpy(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost));
  check(cudaFree(on_gpu));

  if (rank == 0) printf("1 + ... + %d = %d\n", ranks, value);
  MPI_Finalize();
  return value == ranks * (ranks + 1) / 2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
