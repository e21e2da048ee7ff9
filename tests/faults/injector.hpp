// Makes one of gpucoll's calls to CUDA, UCX or the system fail. A call is identified by its
// function, the innermost GPUCOLL_FRAMES frames of libgpucoll, and how often that stack has
// occurred.
//
// GPUCOLL_CALLS names a file in which to list all calls. GPUCOLL_FAIL holds the lines of the calls
// to fail, which are calls of one function, each followed by a semicolon. With GPUCOLL_FAIL_LASTS
// the function keeps failing, as if a resource had run out.
#pragma once

namespace gpucoll::test {

/// Whether this call must fail. Calls from other libraries never do.
bool fails(const char* function);

}  // namespace gpucoll::test
