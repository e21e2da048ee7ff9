// Turns errors into NCCL's results.
#pragma once

#include <exception>

#include "include/gpucoll/nccl.h"

namespace gpucoll::nccl {

/// Returns the result for an error. It keeps the message for `ncclGetLastError`, and prints it
/// unless it has just done so, since many programs show only the result's name.
ncclResult_t report(const char* function, const std::exception& error);

}  // namespace gpucoll::nccl
