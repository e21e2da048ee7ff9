// C = A B with cuBLAS, in plain MPI: A is split by rows, B is broadcast, and C is allgathered.
//
//   mpirun -n 4 --mca coll gpucoll examples/matmul 32768

#include <cublas_v2.h>

#include "check.h"

// The elements are small whole numbers, so the product is exact for matrices up to this order.
constexpr int kLargestOrder = 40000;
__device__ float of_row(size_t row) { return row % 31 + 1; }
__device__ float of_column(size_t column) { return column % 13 + 1; }

template <class Visit>
__global__ void each_element(size_t n, Visit visit) {
  for (size_t column = threadIdx.x; column < n; column += blockDim.x) visit(blockIdx.x, column);
}

template <class T>
T* allocate(size_t count) {
  T* memory = nullptr;
  check_cuda(cudaMalloc(&memory, count * sizeof(T)));
  check_cuda(cudaMemset(memory, 0, count * sizeof(T)));
  return memory;
}

/// Returns the slowest rank's time for `work`. Without the barrier, waiting for another rank's
/// matrix product would count as time in a collective.
template <class Work>
double seconds_for(Work work) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double begin = MPI_Wtime();
  work();
  check_cuda(cudaDeviceSynchronize());
  double seconds = MPI_Wtime() - begin;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  start(&argc, &argv, &rank, &ranks);
  const int n = argc > 1 ? atoi(argv[1]) : 1024 * ranks;
  require(n > 0 && n <= kLargestOrder && n % ranks == 0,
          "the order must be a multiple of the number of ranks, up to 40000");
  const int rows = n / ranks;
  const size_t first_row = static_cast<size_t>(rank) * rows;
  const size_t order = n;

  float* a = allocate<float>(rows * order);
  float* b = allocate<float>(order * order);
  float* c = allocate<float>(order * order);
  each_element<<<rows, 256>>>(
      n, [=] __device__(size_t i, size_t j) { a[i * n + j] = of_row(first_row + i); });
  if (rank == 0)
    each_element<<<n, 256>>>(n,
                             [=] __device__(size_t i, size_t j) { b[i * n + j] = of_column(j); });
  check_cuda(cudaDeviceSynchronize());

  cublasHandle_t cublas = nullptr;
  require(cublasCreate(&cublas) == CUBLAS_STATUS_SUCCESS, "cuBLAS does not start");
  const float one = 1;
  const float zero = 0;
  for (int round = 1; round <= 4; ++round) {
    double communicating = seconds_for([&] { MPI_Bcast(b, n * n, MPI_FLOAT, 0, MPI_COMM_WORLD); });
    // cuBLAS stores matrices by columns, so it is asked for the transposed product.
    const double computing = seconds_for([&] {
      cublasSgemm(cublas, CUBLAS_OP_N, CUBLAS_OP_N, n, rows, n, &one, b, n, a, n, &zero,
                  c + first_row * n, n);
    });
    communicating += seconds_for([&] {
      MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, c, rows * n, MPI_FLOAT, MPI_COMM_WORLD);
    });
    if (rank > 0) continue;
    printf("round %d: %.2f TFLOP/s a rank, %.2f%% of %.3f s in collectives\n", round,
           2e-12 * rows * n * n / (computing + communicating),
           100 * communicating / (computing + communicating), computing + communicating);
  }

  int* wrong = allocate<int>(1);
  each_element<<<n, 256>>>(n, [=] __device__(size_t i, size_t j) {
    if (c[i * n + j] != of_row(i) * of_column(j) * n) *wrong = 1;
  });
  int failed = 1;
  check_cuda(cudaMemcpy(&failed, wrong, sizeof failed, cudaMemcpyDeviceToHost));
  require(failed == 0, "the product is wrong");
  if (rank == 0) printf("the product of order %d is right\n", n);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
