// Two threads of a session make calls on two communicators, in the opposite order to the other
// rank's. It needs two ranks, and does nothing before Open MPI 5.

#include <mpi.h>

#include <iostream>
#include <thread>

#include "tests/support/memory.hpp"

#if OMPI_MAJOR_VERSION >= 5

namespace {

void add_up(MPI_Comm comm) {
  const gpucoll::test::Array<int> values(16, 1);
  MPI_Allreduce(MPI_IN_PLACE, values.data(), 16, MPI_INT, MPI_SUM, comm);
  if (values.read() != std::vector(16, 2)) std::cout << "a sum is wrong\n";
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape): it ends the job
  MPI_Info info = MPI_INFO_NULL;
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Group group = MPI_GROUP_NULL;
  std::array<MPI_Comm, 2> comms{};
  int rank = 0;
  MPI_Info_create(&info);
  MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
  MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  for (MPI_Comm& comm : comms) {
    MPI_Comm_create_from_group(group, &comm == comms.data() ? "first" : "second", MPI_INFO_NULL,
                               MPI_ERRORS_ARE_FATAL, &comm);
    add_up(comm);
  }
  MPI_Comm_rank(comms[0], &rank);
  if (rank == 0) {
    const std::jthread thread(add_up, comms[0]);
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    add_up(comms[1]);
  } else {
    add_up(comms[1]);
    add_up(comms[0]);
  }
  std::cout << "rank " + std::to_string(rank) + " is done\n";
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
  return MPI_Session_finalize(&session);
}

#else

int main() {}

#endif
