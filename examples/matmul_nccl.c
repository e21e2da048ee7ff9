/* C = A B with cuBLAS, in one process that has a rank for each GPU. A is split by rows, B is
 * broadcast, and C is allgathered. The program uses NCCL's interface, and needs no mpirun.
 *
 *   examples/matmul_nccl [ORDER [RANKS]] */

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <gpucoll/nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_RANKS = 64, LARGEST_ORDER = 40000 };

struct rank {
  cudaStream_t stream;
  cublasHandle_t cublas;
  float *a, *b, *c;
};

static struct rank ranks[MAX_RANKS];
static ncclComm_t comms[MAX_RANKS];
static int devices[MAX_RANKS];

static void require(int holds, const char* complaint) {
  if (holds) return;
  fprintf(stderr, "%s\n", complaint);
  exit(EXIT_FAILURE);
}

static void check_cuda(cudaError_t error) { require(!error, cudaGetErrorString(error)); }
static void check_nccl(ncclResult_t result) { require(!result, ncclGetErrorString(result)); }

/* The elements are small whole numbers, so the product is exact up to the largest order. */
static float of_row(size_t row) { return (float)(row % 31 + 1); }
static float of_column(size_t column) { return (float)(column % 13 + 1); }

/* Gives a rank its rows of A, and rank 0 all of B. `host` has room for a matrix. */
static void prepare(int r, size_t n, size_t rows, float* host) {
  struct rank* rank = &ranks[r];
  check_cuda(cudaSetDevice(devices[r]));
  check_cuda(cudaStreamCreateWithFlags(&rank->stream, cudaStreamNonBlocking));
  require(!cublasCreate(&rank->cublas) && !cublasSetStream(rank->cublas, rank->stream),
          "cuBLAS does not start");
  check_cuda(cudaMalloc((void**)&rank->a, rows * n * sizeof(float)));
  check_cuda(cudaMalloc((void**)&rank->b, n * n * sizeof(float)));
  check_cuda(cudaMalloc((void**)&rank->c, n * n * sizeof(float)));
  for (size_t i = 0; i < rows * n; ++i) host[i] = of_row(r * rows + i / n);
  check_cuda(cudaMemcpy(rank->a, host, rows * n * sizeof(float), cudaMemcpyDefault));
  if (r == 0) {
    for (size_t i = 0; i < n * n; ++i) host[i] = of_column(i % n);
    check_cuda(cudaMemcpy(rank->b, host, n * n * sizeof(float), cudaMemcpyDefault));
  }
  check_cuda(cudaDeviceSynchronize());
}

/* One thread makes the calls of all ranks, so the calls of each collective form a group. */
static void multiply(int size, int n) {
  const int rows = n / size;
  const size_t block = (size_t)rows * n;
  const float one = 1;
  const float zero = 0;
  check_nccl(ncclGroupStart());
  for (int r = 0; r < size; ++r)
    check_nccl(ncclBcast(ranks[r].b, block * size, ncclFloat32, 0, comms[r], ranks[r].stream));
  check_nccl(ncclGroupEnd());
  for (int r = 0; r < size; ++r) {
    check_cuda(cudaSetDevice(devices[r]));
    /* cuBLAS stores matrices by columns, so it is asked for the transposed product. */
    require(!cublasSgemm(ranks[r].cublas, CUBLAS_OP_N, CUBLAS_OP_N, n, rows, n, &one, ranks[r].b, n,
                         ranks[r].a, n, &zero, ranks[r].c + r * block, n),
            "cuBLAS has failed");
  }
  check_nccl(ncclGroupStart());
  for (int r = 0; r < size; ++r) {
    check_nccl(ncclAllGather(ranks[r].c + r * block, ranks[r].c, block, ncclFloat32, comms[r],
                             ranks[r].stream));
  }
  check_nccl(ncclGroupEnd());
  for (int r = 0; r < size; ++r) check_cuda(cudaStreamSynchronize(ranks[r].stream));
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char** argv) {
  int gpus = 0;
  check_cuda(cudaGetDeviceCount(&gpus));
  const int size = argc > 2 ? atoi(argv[2]) : gpus;
  const int order = argc > 1 ? atoi(argv[1]) : 1024 * size;
  require(size > 0 && size <= MAX_RANKS && order > 0 && order <= LARGEST_ORDER && order % size == 0,
          "the order must be a multiple of the number of ranks, up to 40000");
  const size_t n = order;
  float* host = malloc(n * n * sizeof(float));
  require(host != NULL, "the host has too little memory");
  for (int r = 0; r < size; ++r) {
    devices[r] = r % gpus;
    prepare(r, n, n / size, host);
  }
  check_nccl(ncclCommInitAll(comms, size, devices));

  for (int round = 1; round <= 4; ++round) {
    const double begin = now();
    multiply(size, order);
    printf("round %d: %.2f TFLOP/s on %d ranks\n", round,
           2e-12 * order * order * order / (now() - begin), size);
  }

  for (int r = 0; r < size; ++r) {
    check_cuda(cudaMemcpy(host, ranks[r].c, n * n * sizeof(float), cudaMemcpyDefault));
    for (size_t i = 0; i < n * n; ++i)
      require(host[i] == of_row(i / n) * of_column(i % n) * (float)n, "the product is wrong");
    check_nccl(ncclCommDestroy(comms[r]));
  }
  printf("the product of order %d is right\n", order);
  free(host);
  return EXIT_SUCCESS;
}
