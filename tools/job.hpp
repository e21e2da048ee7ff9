// Facts about the job that a tool needs before MPI_Init.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <string>

namespace gpucoll {

inline std::string mpi_version() {
  std::string version(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(version.data(), &length);
  return version.substr(0, std::min<size_t>(length, version.find(',')));
}

inline int rank_on_node() {
  const char* given = std::getenv("OMPI_COMM_WORLD_LOCAL_RANK");
  return given != nullptr ? std::stoi(given) : 0;
}

}  // namespace gpucoll
