// Calls any MPI collective in any of its three forms.
#pragma once

#include <mpi.h>

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define GPUCOLL_PERSISTENT_NAME(Name) MPI_##Name##_init
#else
#include <mpi-ext.h>
#define GPUCOLL_PERSISTENT_NAME(Name) MPIX_##Name##_init
#endif

namespace gpucoll {

enum class Form { blocking, nonblocking, persistent };

}  // namespace gpucoll

/// In the persistent form, the request is created but not started.
#define GPUCOLL_MPI(form, request, Name, name, ...)            \
  ((form) == gpucoll::Form::blocking ? MPI_##Name(__VA_ARGS__) \
   : (form) == gpucoll::Form::nonblocking                      \
       ? MPI_I##name(__VA_ARGS__, (request))                   \
       : GPUCOLL_PERSISTENT_NAME(Name)(__VA_ARGS__, MPI_INFO_NULL, (request)))
