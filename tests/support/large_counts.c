/* MPI 4's large-count collectives on two ranks, with counts and displacements above 2^31. The job
 * needs the CPU backend, to which all memory is device memory. */

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Only these bytes are written and checked, which keeps the job short: every STRIDEth from the end.
 */
enum { STRIDE = 65521, TAIL = 100 };
static const MPI_Count big = (1LL << 31) + 3 * STRIDE;

static uint8_t value(MPI_Count index) { return (uint8_t)(index / STRIDE % 83 + 1); }

static void fill(uint8_t* bytes, MPI_Count count, int factor) {
  for (MPI_Count i = count - 1; i >= 0; i -= STRIDE) bytes[i] = (uint8_t)(factor * value(i));
}

static int holds(const uint8_t* bytes, MPI_Count count, int factor) {
  for (MPI_Count i = count - 1; i >= 0; i -= STRIDE) {
    if (bytes[i] != (uint8_t)(factor * value(i))) return 0;
  }
  return 1;
}

static uint8_t* allocate(size_t size) {
  void* bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (bytes == MAP_FAILED) abort();
  madvise(bytes, size, MADV_HUGEPAGE);
  return bytes;
}

static void report(const char* name, int right) {
  int rank = 0;
  int peer_right = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Sendrecv(&right, 1, MPI_INT, 1 - rank, 0, &peer_right, 1, MPI_INT, 1 - rank, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 0) printf("%s - %s\n", right && peer_right ? "ok" : "not ok", name);
}

static void add(void* in, void* in_out, MPI_Count* count, MPI_Datatype* type) {
  (void)type;
  const uint8_t* from = in;
  uint8_t* to = in_out;
  for (MPI_Count i = 0, end = *count; i < end; ++i) to[i] += from[i];
}

int main(int argc, char** argv) {
  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Datatype type = MPI_UINT8_T;
  MPI_Request request = MPI_REQUEST_NULL;
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(world, &rank);
  uint8_t* const data = allocate(big + TAIL);
  uint8_t tail[TAIL] = {0};

  fill(data, big, rank + 1);
  MPI_Allreduce_c(MPI_IN_PLACE, data, big, type, MPI_SUM, world);
  report("Allreduce", holds(data, big, 3));

  fill(data, big, rank + 1);
  MPI_Ibcast_c(data, big, type, 1, world, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  report("Ibcast", holds(data, big, 2));

  /* Rank 0's block has the large count, and rank 1's block the large displacement. */
  const MPI_Count counts[2] = {big, TAIL};
  const MPI_Aint displacements[2] = {0, big};
  fill(data, big, rank + 1);
  fill(data + big, TAIL, rank + 1);
  MPI_Allgatherv_init_c(MPI_IN_PLACE, 0, type, data, counts, displacements, type, world,
                        MPI_INFO_NULL, &request);
  MPI_Start(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Request_free(&request);
  report("persistent Allgatherv", holds(data, big, 1) && holds(data + big, TAIL, 2));

  fill(data, big, rank + 1);
  fill(data + big, TAIL, rank + 1);
  MPI_Reduce_scatter_c(MPI_IN_PLACE, data, counts, type, MPI_SUM, world);
  report("Reduce_scatter", holds(data, counts[rank], 3));

  /* Rank 0 sends the large block, and gets a small one back. */
  const MPI_Count sent[2] = {rank == 0 ? 0 : TAIL, rank == 0 ? big : 0};
  const MPI_Count received[2] = {rank == 0 ? 0 : big, rank == 0 ? TAIL : 0};
  const MPI_Aint zeros[2] = {0, 0};
  fill(data, big, rank + 1);
  fill(tail, TAIL, rank + 1);
  MPI_Alltoallv_c(rank == 0 ? data : tail, sent, zeros, type, rank == 0 ? tail : data, received,
                  zeros, type, world);
  report("Alltoallv", rank == 0 ? holds(tail, TAIL, 2) : holds(data, big, 1));

  MPI_Op own = MPI_OP_NULL;
  MPI_Op_create_c(add, 1, &own);
  fill(data, big, rank + 1);
  MPI_Scan_c(MPI_IN_PLACE, data, big, type, own, world);
  report("Scan with the program's own operation", holds(data, big, rank == 0 ? 1 : 3));
  MPI_Op_free(&own);

  MPI_Finalize();
  return 0;
}
