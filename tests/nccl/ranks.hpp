// Runs a test's ranks as threads or as processes, and gives them device memory. Unless the
// environment names the CPU backend, the memory is CUDA's, which may be the simulated driver.
#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstring>
#include <functional>
#include <thread>

#include "include/gpucoll/nccl.h"

// NOLINTBEGIN(modernize-use-nullptr): the initializers are C's

#define EXPECT_OK(call) EXPECT_EQ(call, ncclSuccess)
#define ASSERT_OK(call) ASSERT_EQ(call, ncclSuccess)
/// The call must fail with `result`, and its message must have `words`.
#define EXPECT_REFUSED(call, result, words) \
  EXPECT_EQ(call, result);                  \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, ncclGetLastError(nullptr))

namespace gpucoll::test {

inline ncclConfig_t blank_config() { return NCCL_CONFIG_INITIALIZER; }
// NOLINTEND(modernize-use-nullptr)

inline bool on_cpu() { return std::getenv("OMPI_MCA_coll_gpucoll_backend") != nullptr; }

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  ASSERT_NE(function, nullptr) << name;
  EXPECT_EQ(reinterpret_cast<int (*)(Arguments...)>(function)(arguments...), 0) << name;
}

/// Spreads the ranks over the GPUs.
inline void use_device_of(int rank) {
  if (on_cpu()) return;
  int count = 1;
  void* context = nullptr;
  call_driver("cuInit", 0);
  call_driver("cuDeviceGetCount", &count);
  call_driver("cuDevicePrimaryCtxRetain", &context, rank % count);
  call_driver("cuCtxPushCurrent_v2", context);
}

/// Copies in the order of the default stream, and waits for the copy.
inline void copy(void* to, const void* from, size_t bytes) {
  if (on_cpu()) return void(std::memcpy(to, from, bytes));
  call_driver("cuMemcpyAsync", to, from, bytes, nullptr);
  call_driver("cuStreamSynchronize", nullptr);
}

template <class T = int>
class Array {
 public:
  explicit Array(const std::vector<T>& values) : count_(values.size()) {
    EXPECT_OK(ncclMemAlloc(&memory_, bytes()));
    copy(memory_, values.data(), bytes());
  }
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() { EXPECT_OK(ncclMemFree(memory_)); }

  [[nodiscard]] size_t bytes() const { return count_ * sizeof(T); }
  [[nodiscard]] T* at(size_t index = 0) const { return static_cast<T*>(memory_) + index; }
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(count_);
    copy(values.data(), memory_, bytes());
    return values;
  }

 private:
  size_t count_;
  void* memory_ = nullptr;
};

inline ncclUniqueId new_id() {
  ncclUniqueId id{};
  EXPECT_OK(ncclGetUniqueId(&id));
  return id;
}

enum class Launch { threads, processes };

inline void run_ranks(Launch launch, int size, const std::function<void(int rank)>& body) {
  std::vector<std::jthread> threads;
  std::vector<pid_t> children;
  for (int rank = 0; rank < size; ++rank) {
    const auto run = [&body, rank] {
      use_device_of(rank);
      body(rank);
    };
    if (launch == Launch::threads) {
      threads.emplace_back(run);
    } else if (children.emplace_back(fork()) == 0) {
      run();
      std::exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
    }
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

/// Runs `body` on each rank of a new communicator. It may end the communicator, and null it.
inline void with_comm(Launch launch, int size,
                      const std::function<void(ncclComm_t& comm, int rank)>& body,
                      ncclConfig_t config = blank_config()) {
  const ncclUniqueId id = new_id();
  run_ranks(launch, size, [&](int rank) {
    ncclComm_t comm = nullptr;
    ASSERT_OK(ncclCommInitRankConfig(&comm, size, id, rank, &config));
    body(comm, rank);
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

/// Returns the sum of the ranks' values.
inline int sum_over(ncclComm_t comm, int value) {
  const Array sum(std::vector{value});
  EXPECT_OK(ncclAllReduce(sum.at(), sum.at(), 1, ncclInt32, ncclSum, comm, nullptr));
  return sum.read()[0];
}

/// Polls until the communicator's state is no longer `state`, and returns the new one.
inline ncclResult_t await_change(ncclComm_t comm, ncclResult_t state) {
  ncclResult_t now = state;
  while (ncclCommGetAsyncError(comm, &now) == ncclSuccess && now == state)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return now;
}

/// Sets a variable until the end of the scope.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

}  // namespace gpucoll::test
