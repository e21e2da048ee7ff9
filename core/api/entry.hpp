// What the functions of gpucoll.h share: finding the engine and the team, and returning errors.
#pragma once

#include "core/api/tool_hooks.hpp"
#include "include/gpucoll.h"

namespace gpucoll {

/// These throw unless gpucoll serves the job and, for `team_of`, the communicator.
Engine& loaded_engine();
const std::shared_ptr<Team>& team_of(MPI_Comm comm);

/// Returns the code for an error, and keeps its message for `gpucoll_last_error`.
gpucoll_result result_of(const std::exception& error);

template <class Action>
gpucoll_result guarded_call(Action action) {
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
