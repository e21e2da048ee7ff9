/* A program for MPI's standard ABI, on two ranks. Its calls are those for which the component
 * itself calls MPI functions: with a derived datatype, on a topology, and with a staged minimum. */

#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  MPI_Datatype ends = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
  MPI_Type_commit(&ends);
  int three[3] = {rank, rank, rank};
  MPI_Bcast(three, 1, ends, 1, MPI_COMM_WORLD);
  MPI_Type_free(&ends);

  const int size = 2;
  const int periodic = 0;
  MPI_Comm line = MPI_COMM_NULL;
  MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &periodic, 0, &line);
  const int mine = rank + 10;
  int neighbors[2] = {-1, -1};
  MPI_Neighbor_allgather(&mine, 1, MPI_INT, neighbors, 1, MPI_INT, line);
  MPI_Comm_free(&line);

  MPI_Comm across = MPI_COMM_NULL;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &across);
  const float input = (float)rank + 5;
  float least = 0;
  MPI_Allreduce(&input, &least, 1, MPI_FLOAT, MPI_MIN, across);
  MPI_Comm_free(&across);

  printf("rank %d of ABI %d: %d %d %d, %d %d, %g\n", rank, MPI_ABI_VERSION, three[0], three[1],
         three[2], neighbors[0], neighbors[1], least);
  MPI_Finalize();
  return 0;
}
