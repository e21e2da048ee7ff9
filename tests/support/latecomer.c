/* Usage: latecomer MILLISECONDS [KEY VALUE]...
 * Sums on three communicators that have the info keys. Rank 1 is MILLISECONDS late for the first.
 * The program needs the CPU backend. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  for (int i = 2; i + 1 < argc; i += 2) MPI_Info_set(info, argv[i], argv[i + 1]);
  for (int round = 0; round < 3; ++round) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_info(comm, info);
    if (rank == 1 && round == 0) usleep(1000 * atoi(argv[1]));
    double sum = 1;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, comm);
    if (rank == 0) printf("sum %g\n", sum);
    MPI_Comm_free(&comm);
  }
  MPI_Info_free(&info);
  MPI_Finalize();
  return 0;
}
