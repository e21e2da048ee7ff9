/* Usage: survivors MICROSECONDS [shrink]
 * All ranks repeat a sum on the CPU backend. Unless MICROSECONDS is zero, the last rank is killed
 * after that time. The others must get an error, and with `shrink` continue without that rank.
 * They then wait to be terminated. */

#include <mpi.h>
/* This must come after mpi.h. */
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { COUNT = 1 << 22 };
static int ones[COUNT];
static int sums[COUNT];

static void die(int signal) {
  (void)signal;
  raise(SIGKILL);
}

static void go_on(MPI_Comm comm, int rank, int error) {
#ifdef MPIX_ERR_PROC_FAILED
  int ranks = 0;
  MPI_Comm rest = MPI_COMM_NULL;
  MPIX_Comm_revoke(comm);
  MPIX_Comm_shrink(comm, &rest);
  MPI_Comm_size(rest, &ranks);
  int wrong = error != MPIX_ERR_PROC_FAILED && error != MPIX_ERR_REVOKED;
  for (int count = COUNT; count > 0; count /= 64) {
    sums[count - 1] = -1;
    MPI_Allreduce(ones, sums, count, MPI_INT, MPI_SUM, rest);
    for (int i = 0; i < count; ++i) wrong += sums[i] != ones[i] * ranks;
  }
  printf("rank %d is one of %d survivors, and %s\n", rank, ranks, wrong == 0 ? "right" : "wrong");
#else
  (void)comm;
  printf("rank %d has error %d, and no way to shrink\n", rank, error);
#endif
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Init(&argc, &argv);
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &ranks);
  for (int i = 0; i < COUNT; ++i) ones[i] = i % 1000;
  /* A death within the calls above would be Open MPI's to handle. */
  MPI_Barrier(MPI_COMM_WORLD);
  usleep(100000);

  signal(SIGALRM, die);
  if (rank == ranks - 1) ualarm((useconds_t)strtoul(argv[1], NULL, 10), 0);
  int error = MPI_SUCCESS;
  for (int call = 0; error == MPI_SUCCESS; ++call) {
    if (call == 1 && rank == 0) fputs("the sums have begun\n", stderr);
    error = MPI_Allreduce(ones, sums, COUNT, MPI_INT, MPI_SUM, comm);
  }
  MPI_Error_class(error, &error);

  if (argc > 2) {
    go_on(comm, rank, error);
  } else {
    /* This line ends the test, so it must not overtake gpucoll's message on another stream. */
    fprintf(stderr, "rank %d has an error\n", rank);
  }
  fflush(stdout);
  pause();
}
