#include "core/api/entry.hpp"

namespace gpucoll {
namespace {

thread_local std::string last_error;

}  // namespace

Engine& loaded_engine() {
  Engine* engine = component_engine();
  if (engine == nullptr || engine->process().services.comm.team(MPI_COMM_WORLD) == nullptr) {
    throw Error(Error::Kind::usage,
                "Open MPI has not loaded gpucoll. Call MPI_Init first, and give mpirun --mca coll "
                "gpucoll.");
  }
  return *engine;
}

const std::shared_ptr<Team>& team_of(MPI_Comm comm) {
  const Process& process = loaded_engine().process();
  if (!process.backend)
    throw Error(Error::Kind::device, "there is no CUDA driver, or gpucoll was built without CUDA");
  const gpucoll_team* team =
      comm != nullptr && comm != MPI_COMM_NULL ? process.services.comm.team(comm) : nullptr;
  if (team == nullptr)
    throw Error(Error::Kind::argument,
                "the communicator is null, or another component has its collectives");
  return team->team;
}

gpucoll_result result_of(const std::exception& error) {
  last_error = error.what();
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return GPUCOLL_ERR_SYSTEM;
  const auto* ours = dynamic_cast<const Error*>(&error);
  if (ours == nullptr) return GPUCOLL_ERR_INTERNAL;
  switch (ours->kind()) {
    case Error::Kind::device: return GPUCOLL_ERR_CUDA;
    case Error::Kind::system: return GPUCOLL_ERR_SYSTEM;
    case Error::Kind::usage: return GPUCOLL_ERR_USAGE;
    case Error::Kind::argument: return GPUCOLL_ERR_ARGUMENT;
    default: return GPUCOLL_ERR_REMOTE;
  }
}

}  // namespace gpucoll

int gpucoll_get_version() { return GPUCOLL_VERSION; }

const char* gpucoll_last_error() { return gpucoll::last_error.c_str(); }

const char* gpucoll_result_string(gpucoll_result result) {
  switch (result) {
    case GPUCOLL_SUCCESS: return "success";
    case GPUCOLL_ERR_CUDA: return "a CUDA call has failed";
    case GPUCOLL_ERR_SYSTEM: return "a call has timed out, or a system or UCX call has failed";
    case GPUCOLL_ERR_INTERNAL: return "internal error in gpucoll";
    case GPUCOLL_ERR_ARGUMENT: return "invalid argument";
    case GPUCOLL_ERR_USAGE: return "invalid usage";
    case GPUCOLL_ERR_REMOTE: return "another rank has failed or cannot be reached";
    case GPUCOLL_IN_PROGRESS: return "in progress";
  }
  return "unknown result";
}
