#include "nccl/result.hpp"

#include <utility>

#include "nccl/config.hpp"

namespace gpucoll::nccl {
namespace {

struct LastError {
  std::mutex mutex;
  std::string message;
};

LastError& last_nccl_error() {
  static auto* const error = new LastError;  // Threads may outlive static objects.
  return *error;
}

}  // namespace

ncclResult_t report(const char* function, const std::exception& error) {
  const std::string message = fmt::format("{}: {}", function, error.what());
  LastError& last = last_nccl_error();
  if (const std::lock_guard lock(last.mutex); std::exchange(last.message, message) != message)
    print_line(message.c_str());
  if (dynamic_cast<const std::logic_error*>(&error) != nullptr) return ncclInternalError;
  switch (kind_of(error)) {
    case Error::Kind::device: return ncclUnhandledCudaError;
    case Error::Kind::system: return ncclSystemError;
    case Error::Kind::usage: return ncclInvalidUsage;
    case Error::Kind::argument: return ncclInvalidArgument;
    default: return ncclRemoteError;
  }
}

extern "C" {

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  thread_local std::string copy;
  const std::lock_guard lock(last_nccl_error().mutex);
  return (copy = last_nccl_error().message).c_str();
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "success";
    case ncclUnhandledCudaError: return "a CUDA call has failed (gpucoll)";
    case ncclSystemError:
      return "a call has timed out, or a system or UCX call has failed (gpucoll)";
    case ncclInternalError: return "internal error (gpucoll)";
    case ncclInvalidArgument: return "invalid argument (gpucoll)";
    case ncclInvalidUsage: return "invalid usage (gpucoll)";
    case ncclRemoteError: return "another rank has failed or cannot be reached (gpucoll)";
    case ncclInProgress: return "in progress";
  }
  return "unknown result";
}

ncclResult_t ncclGetVersion(int* version) {
  if (version == nullptr)
    return report(__func__, Error(Error::Kind::argument, "a pointer is null"));
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

}  // extern "C"
}  // namespace gpucoll::nccl
