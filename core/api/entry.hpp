// What every function of gpucoll.h begins and ends with.
#pragma once

#include "core/mpi/engine.hpp"
#include "include/gpucoll.h"

namespace gpucoll {

/// These throw unless gpucoll serves the job, and the communicator.
Engine& loaded_engine();
const std::shared_ptr<Team>& team_of(MPI_Comm comm);

/// Keeps the message for `gpucoll_last_error`.
gpucoll_result result_of(const std::exception& error);

template <class Action>
gpucoll_result answer(Action action) {
  try {
    action();
    return GPUCOLL_SUCCESS;
  } catch (const std::exception& error) {
    return result_of(error);
  }
}

template <class T>
T& out(T* pointer) {
  if (pointer == nullptr) throw Error(Error::Kind::argument, "a pointer is null");
  return *pointer;
}

}  // namespace gpucoll
