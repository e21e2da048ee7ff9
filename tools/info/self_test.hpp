// gpucoll-info --self-test: runs every link, protocol and algorithm that a job's hardware offers.
#pragma once

#include <string>

namespace gpucoll::info {

/// Starts and ends MPI. Returns whether nothing has failed.
bool self_test(const std::string& report);

}  // namespace gpucoll::info
