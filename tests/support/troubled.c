/* Jobs that are slow, stuck or wrong, for the CPU backend. Usage: troubled CASE [HOW] */

#include <gpucoll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { COUNT = 1024, STEPS = 20, DELAY_US = 25000 };

static float data[COUNT];
static int rank;
static int size;
static const char* how = "";

static int is(const char* word) { return strcmp(how, word) == 0; }

static void add(void* in, void* in_out, int* count, MPI_Datatype* type) {
  (void)type;
  for (int i = 0; i < *count; ++i) ((float*)in_out)[i] += ((float*)in)[i];
}

static gpucoll_result stream_sum(size_t count) {
  return gpucoll_allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, NULL);
}

/* Rank 2 is late for 0.5 s in all. It holds up rank 3 in a staged call, and so all the others. */
static void straggle(void) {
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Op op = MPI_OP_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &pair);
  MPI_Comm_set_name(pair, "a \"pair\"\\\n\xff");
  MPI_Op_create(add, 1, &op);
  for (int step = 0; step < STEPS; ++step) {
    if (rank == 2) usleep(DELAY_US);
    if (rank >= 2) MPI_Allreduce(MPI_IN_PLACE, data, COUNT, MPI_FLOAT, op, pair);
    MPI_Allreduce(MPI_IN_PLACE, data, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }
  MPI_Comm_free(&pair);
  if (is("all-abort") || (is("last-aborts") && rank == size - 1)) MPI_Abort(MPI_COMM_WORLD, 1);
  if (is("last-exits") && rank == size - 1) exit(1);
  if (is("last-aborts") || is("last-exits")) pause();
}

/* Each rank in turn is late for an MPI call. The last rank is always late for a stream call. */
static void take_turns(void) {
  gpucoll_comm_prepare(MPI_COMM_WORLD);
  for (int step = 0; step < STEPS; ++step) {
    MPI_Request requests[2];
    if (rank == step % size) usleep(DELAY_US);
    for (int i = 0; i < 2; ++i) MPI_Ibcast(data + i, 1, MPI_FLOAT, 0, MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    if (rank == size - 1) usleep(DELAY_US);
    stream_sum(COUNT);
  }
}

static void print_state(gpucoll_result result) {
  for (int polls = 0; result == GPUCOLL_SUCCESS && polls < 100; ++polls) {
    usleep(10000);
    result = gpucoll_comm_state(MPI_COMM_WORLD);
  }
  printf("rank %d: %s. %s\n", rank, gpucoll_result_string(result), gpucoll_last_error());
}

/* The last rank stays away until the others have given up. */
static void stall(void) {
  stream_sum(1);
  MPI_Allreduce(MPI_IN_PLACE, data, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  if (rank < size - 1 && is("mpi"))
    MPI_Allreduce(MPI_IN_PLACE, data, 4, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  if (rank < size - 1 && is("stream")) print_state(stream_sum(4));
}

/* The last rank's second call differs in one way. */
static void mismatch(void) {
  const int odd = rank == size - 1;
  gpucoll_result result = stream_sum(1);
  if (is("message")) {
    if (rank == 0) result = gpucoll_send(data, 4, MPI_FLOAT, size - 1, MPI_COMM_WORLD, NULL);
    if (odd) result = gpucoll_recv(data, 2, MPI_FLOAT, 0, MPI_COMM_WORLD, NULL);
  } else if (is("root") || (odd && is("collective"))) {
    result = gpucoll_bcast(data, 4, MPI_FLOAT, odd, MPI_COMM_WORLD, NULL);
  } else {
    result = gpucoll_allreduce(
        MPI_IN_PLACE, data, odd && is("count") ? COUNT : 4, odd && is("type") ? MPI_INT : MPI_FLOAT,
        odd && (is("op") || is("unchecked")) ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD, NULL);
  }
  if (!is("unchecked")) print_state(result);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (argc > 2) how = argv[2];
  if (strcmp(argv[1], "straggle") == 0) straggle();
  if (strcmp(argv[1], "take-turns") == 0) take_turns();
  if (strcmp(argv[1], "stall") == 0) stall();
  if (strcmp(argv[1], "mismatch") == 0) mismatch();
  return MPI_Finalize();
}
