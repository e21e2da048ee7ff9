// Makes one of gpucoll's calls to CUDA, UCX or the system fail. A call is named by its function,
// the last GPUCOLL_FRAMES frames of libgpucoll on the stack, and how often it has come that way.
//
// GPUCOLL_CALLS names a file to list them in, and GPUCOLL_FAIL one of its lines. With
// GPUCOLL_FAIL_LASTS, that function goes on failing, as when a resource has run out.
#pragma once

namespace gpucoll::test {

/// Whether this call is to fail. Never for one that another library makes.
bool fails(const char* function);

}  // namespace gpucoll::test
