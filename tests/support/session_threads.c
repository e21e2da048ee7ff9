/* Two threads of a session make calls on two communicators, in the opposite order to the other
 * rank's. It needs Open MPI 5, two ranks, and the CPU backend. */

#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#if OMPI_MAJOR_VERSION >= 5

static void* add_up(void* comm) {
  int value = 1;
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
  if (value != 2) puts("a sum is wrong");
  return NULL;
}

int main(void) {
  MPI_Info info = MPI_INFO_NULL;
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm comms[2];
  int rank = 0;
  MPI_Info_create(&info);
  MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
  MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  for (int i = 0; i < 2; ++i) {
    MPI_Comm_create_from_group(group, i == 0 ? "a" : "b", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
                               &comms[i]);
    add_up(comms[i]);
  }
  MPI_Comm_rank(comms[0], &rank);
  if (rank == 0) {
    pthread_t thread = 0;
    pthread_create(&thread, NULL, add_up, comms[0]);
    usleep(300000);
    add_up(comms[1]);
    pthread_join(thread, NULL);
  } else {
    add_up(comms[1]);
    add_up(comms[0]);
  }
  printf("rank %d is done\n", rank);
  for (int i = 0; i < 2; ++i) MPI_Comm_free(&comms[i]);
  return MPI_Session_finalize(&session);
}

#endif
