/* A user of gpucoll.h that is built outside the tree, as C99 and as C++, for the CPU backend. */

#include <gpucoll.h>
#include <stdio.h>

#if GPUCOLL_VERSION < GPUCOLL_MAKE_VERSION(1, 0, 0)
#error "gpucoll.h is too old"
#endif

int main(int argc, char** argv) {
  int rank = 0;
  if (gpucoll_get_version() != GPUCOLL_VERSION) return 1;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_set_name(MPI_COMM_WORLD, "ocean");
  float values[2] = {(float)rank, 1};
  const gpucoll_result result =
      gpucoll_allreduce(MPI_IN_PLACE, values, 1, MPI_FLOAT, gpucoll_avg(), MPI_COMM_WORLD, NULL);
  MPI_Allreduce(MPI_IN_PLACE, values + 1, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  printf("%s: mean %g of %g. %s\n", gpucoll_result_string(result), values[0], values[1],
         gpucoll_last_error());
  MPI_Finalize();
  return 0;
}
