/* The last rank is killed while all sum, on the CPU backend. The others must get an error, and
 * under fault tolerance go on without it. The argument is the microseconds that it has to live. */

#include <mpi.h>
/* After mpi.h. */
#include <mpi-ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { COUNT = 1 << 22 };
static int ones[COUNT];
static int sums[COUNT];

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

  if (rank == ranks - 1) ualarm((useconds_t)strtoul(argv[1], NULL, 10), 0);
  int error = MPI_SUCCESS;
  while (error == MPI_SUCCESS) error = MPI_Allreduce(ones, sums, COUNT, MPI_INT, MPI_SUM, comm);
  MPI_Error_class(error, &error);

#ifdef MPIX_ERR_PROC_FAILED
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
  printf("rank %d has an error\n", rank);
#endif
  fflush(stdout);
  _exit(0); /* MPI_Finalize may wait for the dead. */
}
