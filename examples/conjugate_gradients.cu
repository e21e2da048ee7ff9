// Conjugate gradients on a grid that is split among the ranks by rows. Each iteration has one halo
// exchange and two Allreduce calls. The program solves the system once with plain MPI calls and, if
// gpucoll is loaded, once more with stream calls that are captured in a CUDA graph.
//
//   mpirun -n 4 --mca coll gpucoll examples/conjugate_gradients

#include <gpucoll.h>

#include <cmath>
#include <vector>

#include "check.h"

constexpr int kColumns = 512;
constexpr int kRows = 128;  // on each rank
constexpr int kPoints = kRows * kColumns;
constexpr int kIterations = 250;
constexpr double kDiagonal = 4.01;

struct State {
  double x[kPoints], r[kPoints], q[kPoints];
  double p[kColumns + kPoints + kColumns];  // with a halo above and below
  double rr, next_rr, pq;
};

__device__ int point() { return blockIdx.x * kColumns + threadIdx.x; }

__device__ void add_to(double* sum, double term) {
  for (int lanes = 16; lanes > 0; lanes /= 2) term += __shfl_down_sync(~0U, term, lanes);
  if (threadIdx.x % 32 == 0) atomicAdd(sum, term);
}

// The right-hand side is chosen so that the solution is 1 everywhere.
__global__ void begin(State* s, bool top, bool bottom) {
  const int edges = (threadIdx.x == 0) + (threadIdx.x == kColumns - 1) + (top && blockIdx.x == 0) +
                    (bottom && blockIdx.x == kRows - 1);
  const double b = s->r[point()] = s->p[kColumns + point()] = kDiagonal - 4 + edges;
  add_to(&s->rr, b * b);
}

__global__ void multiply(State* s) {
  const double* p = s->p + kColumns + point();
  const double q = s->q[point()] = kDiagonal * *p - p[-kColumns] - p[kColumns] -
                                   (threadIdx.x > 0 ? p[-1] : 0) -
                                   (threadIdx.x < kColumns - 1 ? p[1] : 0);
  add_to(&s->pq, *p * q);
}

__global__ void update_solution(State* s) {
  const double alpha = s->rr / s->pq;
  s->x[point()] += alpha * s->p[kColumns + point()];
  const double r = s->r[point()] -= alpha * s->q[point()];
  add_to(&s->next_rr, r * r);
}

__global__ void update_direction(State* s) {
  double& p = s->p[kColumns + point()];
  p = s->r[point()] + s->next_rr / s->rr * p;
}

__global__ void next_iteration(State* s) {
  s->rr = s->next_rr;
  s->next_rr = s->pq = 0;
}

void check(gpucoll_result result) { require(result == GPUCOLL_SUCCESS, gpucoll_last_error()); }

struct Solver {
  MPI_Comm comm;
  int above, below;
  cudaStream_t stream;
  State* s;
  bool on_stream;

  void sum(double* value) const {
    if (on_stream)
      return check(gpucoll_allreduce(MPI_IN_PLACE, value, 1, MPI_DOUBLE, MPI_SUM, comm, stream));
    check_cuda(cudaStreamSynchronize(stream));
    MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_DOUBLE, MPI_SUM, comm);
  }

  void exchange_halos() const {
    const int counts[] = {kColumns, kColumns};
    const int edges[] = {0, kPoints - kColumns};
    const int halos[] = {0, kColumns + kPoints};
    double* inside = s->p + kColumns;
    if (!on_stream) {
      check_cuda(cudaStreamSynchronize(stream));
      MPI_Neighbor_alltoallv(inside, counts, edges, MPI_DOUBLE, s->p, counts, halos, MPI_DOUBLE,
                             comm);
      return;
    }
    gpucoll_group_start();
    for (const int side : {0, 1}) {
      gpucoll_send(inside + edges[side], kColumns, MPI_DOUBLE, side == 0 ? above : below, comm,
                   stream);
      gpucoll_recv(s->p + halos[side], kColumns, MPI_DOUBLE, side == 0 ? above : below, comm,
                   stream);
    }
    check(gpucoll_group_end());
  }

  void iterate() const {
    exchange_halos();
    multiply<<<kRows, kColumns, 0, stream>>>(s);
    sum(&s->pq);
    update_solution<<<kRows, kColumns, 0, stream>>>(s);
    sum(&s->next_rr);
    update_direction<<<kRows, kColumns, 0, stream>>>(s);
    next_iteration<<<1, 1, 0, stream>>>(s);
  }

  /// Returns the microseconds that an iteration takes, and checks the solution.
  template <class Iterate>
  double solve(Iterate iterate) const {
    check_cuda(cudaMemsetAsync(s, 0, sizeof *s, stream));
    begin<<<kRows, kColumns, 0, stream>>>(s, above == MPI_PROC_NULL, below == MPI_PROC_NULL);
    sum(&s->rr);
    iterate();  // The first iteration is not timed, because it may have to connect the ranks.
    check_cuda(cudaStreamSynchronize(stream));
    const double start = MPI_Wtime();
    for (int i = 0; i < kIterations; ++i) iterate();
    check_cuda(cudaStreamSynchronize(stream));
    const double seconds = MPI_Wtime() - start;
    std::vector<double> x(kPoints);
    check_cuda(cudaMemcpy(x.data(), s->x, sizeof s->x, cudaMemcpyDeviceToHost));
    for (const double value : x) require(std::fabs(value - 1) < 1e-5, "the solution is wrong");
    return 1e6 * seconds / kIterations;
  }
};

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  start(&argc, &argv, &rank, &ranks);
  Solver solver{};
  const int periodic = 0;
  MPI_Cart_create(MPI_COMM_WORLD, 1, &ranks, &periodic, 0, &solver.comm);
  MPI_Cart_shift(solver.comm, 0, 1, &solver.above, &solver.below);
  check_cuda(cudaStreamCreate(&solver.stream));
  check_cuda(cudaMalloc(&solver.s, sizeof(State)));

  const double plain = solver.solve([&] { solver.iterate(); });
  if (rank == 0) printf("plain MPI: %.1f us an iteration\n", plain);

  solver.on_stream = gpucoll_comm_prepare(solver.comm) == GPUCOLL_SUCCESS;
  if (solver.on_stream) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t iteration = nullptr;
    check_cuda(cudaStreamBeginCapture(solver.stream, cudaStreamCaptureModeGlobal));
    solver.iterate();
    check_cuda(cudaStreamEndCapture(solver.stream, &graph));
    check_cuda(cudaGraphInstantiate(&iteration, graph, 0));
    const double replayed =
        solver.solve([&] { check_cuda(cudaGraphLaunch(iteration, solver.stream)); });
    if (rank == 0) printf("graph: %.1f us an iteration\n", replayed);
  } else if (rank == 0) {
    printf("no graph: %s\n", gpucoll_last_error());
  }
  MPI_Comm_free(&solver.comm);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
