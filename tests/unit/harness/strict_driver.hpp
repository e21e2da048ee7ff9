// A stand-in for the driver's multicast calls. Where a caller breaks a rule of CUDA's manual, or
// would block, it fails the test.
#pragma once

#include <climits>
#include <map>

#ifdef GPUCOLL_WITH_CUDA
#include "transports/nvls/driver.hpp"
#endif

#if CUDA_VERSION >= 12020

namespace gpucoll::test {

/// Only one may exist at a time. Destruction fails the test if anything is still held.
class StrictDriver {
 public:
  static constexpr int kEveryDevice = -1;

  StrictDriver();
  ~StrictDriver();
  StrictDriver(const StrictDriver&) = delete;
  StrictDriver& operator=(const StrictDriver&) = delete;

  /// Returns the NVLS buffer with host memory behind it, for the CPU backend.
  [[nodiscard]] NvlsBuffer emulate(const NvlsBuffer& nvls_buffer) const;
  [[nodiscard]] bool holds_nothing() const { return handles_.empty() && ranges_.empty(); }

  MulticastDriver functions;
  CUdevice current = 0;
  size_t object_granule = 2 * kMiB;
  int slots = INT_MAX;  ///< how many objects can have memory bound

  /// The call with this number fails on this device. Calls that release something are not counted.
  CUdevice failing_device = kEveryDevice;
  int failing_call = -1;
  std::map<CUdevice, std::string> failures;

 private:
  struct Memory;
  struct Range;
  struct Calls;

  static StrictDriver* instance;
  std::map<CUdevice, int> calls_;
  uint64_t issued_ = 0;
  std::map<std::pair<CUdevice, uint64_t>, std::shared_ptr<Memory>> handles_;
  std::map<ino_t, std::weak_ptr<Memory>> exports_;
  std::map<CUdeviceptr, std::unique_ptr<Range>> ranges_;
};

}  // namespace gpucoll::test

#endif
