/* Usage: stopped-rank SECONDS
 * Of two ranks on the CPU backend, the second stops as in a debugger, in the middle of one sum and
 * before it has begun another. Both sums, and a later one, must be right. */

#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { COUNT = 1 << 22, NAP_MICROSECONDS = 20000 };
static int values[COUNT];
static int sums[COUNT];

static void stop_for(long seconds) {
  timer_t timer = NULL;
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
  const struct itimerspec delay = {.it_value = {.tv_sec = seconds}};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
      timer_settime(timer, 0, &delay, NULL) != 0)
    abort();
  raise(SIGSTOP);
}

static int count_right(void) {
  int right = 0;
  for (int i = 0; i < COUNT; i += 1024) right += sums[i] == 2 * values[i];
  return right;
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 0; i < COUNT; ++i) values[i] = i + 1;
  int small[3] = {1, 2, 3};
  MPI_Allreduce(MPI_IN_PLACE, &small[0], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

  const double begun = MPI_Wtime();
  MPI_Request requests[2];
  int done = 0;
  MPI_Iallreduce(values, sums, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[0]);
  if (rank == 1) {
    while (count_right() == 0) MPI_Test(&requests[0], &done, MPI_STATUS_IGNORE);
    printf("rank 1 stops %s\n", done != 0 ? "too late" : "halfway");
    stop_for(strtol(argv[1], NULL, 10));
  }
  MPI_Iallreduce(MPI_IN_PLACE, &small[1], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[1]);
  /* The naps leave the processors to other jobs. */
  for (done = 0; done == 0; usleep(NAP_MICROSECONDS))
    MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
  MPI_Allreduce(MPI_IN_PLACE, &small[2], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

  bool right = small[0] == 2 && small[1] == 4 && small[2] == 6;
  for (int i = 0; i < COUNT; ++i) right = right && sums[i] == 2 * values[i];
  printf("rank %d is %s after %d s\n", rank, right ? "right" : "wrong", (int)(MPI_Wtime() - begun));
  return MPI_Finalize();
}
