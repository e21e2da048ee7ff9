// Derives an MPI call's selection key from what all of its ranks have published.
#pragma once

#include "core/mpi/prepare.hpp"

namespace gpucoll {

SelectionKey selection_key_of(const PrepareArgs& args, TransportKind transport);

/// Warns that NVLS cannot serve a call for which the user has asked for it.
void explain_lack_of_nvls(const PrepareArgs& args, const SelectionKey& key);

}  // namespace gpucoll
