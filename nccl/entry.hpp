// What NCCL's functions share: results, the handles of communicators, and the thread's group.
#pragma once

#include "core/stream/stream_op.hpp"
#include "nccl/communicator.hpp"
#include "nccl/result.hpp"

namespace gpucoll::nccl {

ncclComm_t add_handle(std::shared_ptr<Communicator> comm);
// These two throw for a handle that names no communicator.
std::shared_ptr<Communicator> find_handle(ncclComm_t handle);
std::shared_ptr<Communicator> remove_handle(ncclComm_t handle);

[[nodiscard]] bool in_group();
/// Makes the thread's group, if it has one, fail with the exception that is being handled.
void fail_group();

/// Runs a stream call, or keeps it for the end of the thread's group.
void submit(const std::shared_ptr<Communicator>& comm, StreamOp op);
/// Waits for a task, unless the call is nonblocking or the end of the thread's group will.
ncclResult_t conclude(const Completion& task, bool blocking);

/// Runs the body of one of NCCL's functions, which may return a result.
template <class Body>
ncclResult_t enter(const char* function, Body body) try {
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return ncclSuccess;
  } else {
    return body();
  }
} catch (const std::exception& error) {
  fail_group();
  return report(function, error);
}

template <class T>
T& pointee(T* pointer) {
  if (pointer == nullptr) throw Error(Error::Kind::argument, "a pointer is null");
  return *pointer;
}

}  // namespace gpucoll::nccl
