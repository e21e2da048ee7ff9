/* An ordinary MPI program with its data on the GPU. It uses nothing from gpucoll.h.
 *
 *   mpirun -n 4 --mca coll gpucoll examples/allreduce
 */

#include "check.h"

static int sum_on_gpu(int value, MPI_Comm comm) {
  void* on_gpu = NULL;
  check_cuda(cudaMalloc(&on_gpu, sizeof value));
  check_cuda(cudaMemcpy(on_gpu, &value, sizeof value, cudaMemcpyHostToDevice));
  MPI_Allreduce(MPI_IN_PLACE, on_gpu, 1, MPI_INT, MPI_SUM, comm);
  check_cuda(cudaMemcpy(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost));
  check_cuda(cudaFree(on_gpu));
  return value;
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  start(&argc, &argv, &rank, &ranks);

  const int all = sum_on_gpu(rank + 1, MPI_COMM_WORLD);
  require(all == ranks * (ranks + 1) / 2, "the sum is wrong");
  if (rank == 0) printf("1 + ... + %d = %d\n", ranks, all);

  MPI_Comm same_parity = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &same_parity);
  const int half = sum_on_gpu(rank + 1, same_parity);
  int expected = 0;
  for (int other = rank % 2; other < ranks; other += 2) expected += other + 1;
  require(half == expected, "the sum is wrong");
  if (rank < 2) printf("the %s ranks have %d\n", rank == 0 ? "even" : "odd", half);

  MPI_Comm_free(&same_parity);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
