// The call that the tests with ranks as threads make, in any form and on either kind of memory.
#pragma once

#include <gtest/gtest.h>

#include <numeric>

#include "backends/cpu/guarded.hpp"
#include "tests/threads/fake_mpi.hpp"

namespace gpucoll::test {

inline constexpr std::array kForms = {GPUCOLL_BLOCKING, GPUCOLL_NONBLOCKING, GPUCOLL_PERSISTENT};
inline constexpr size_t kLarge = 40'000;  // Enough elements for zero-copy.

/// One rank's side of an Allreduce. Host code that touches its device buffer crashes.
class Allreduce {
 public:
  static constexpr int32_t kUnwritten = -7;

  Allreduce(Rank& rank, gpucoll_form form, size_t count, bool on_device = true)
      : rank_(rank),
        memory_(guarded::allocate(2 * count * sizeof(int32_t)), guarded::release),
        host_(2 * count) {
    auto* const buffer = on_device ? static_cast<int32_t*>(memory_.get()) : host_.data();
    auto* const data = on_device ? reinterpret_cast<int32_t*>(guarded::backing(buffer)) : buffer;
    input_ = {data, count};
    output_ = {data + count, count};
    std::ranges::fill(output_, kUnwritten);
    args = Rank::allreduce_args(form, buffer, buffer + count, count);
  }
  ~Allreduce() {
    if (request_ != nullptr) rank_.free(request_);
  }
  Allreduce(const Allreduce&) = delete;
  Allreduce& operator=(const Allreduce&) = delete;

  // These two must come before the first start.
  Allreduce& on(int comm) {
    comm_ = comm;
    return *this;
  }
  Allreduce& in_place() {
    args.send.buffer = Rank::in_place();
    input_ = output_;
    return *this;
  }

  /// Gives the next start the values that the next start of `other` will have.
  void follow(const Allreduce& other) { starts_ = other.starts_; }

  [[nodiscard]] std::span<const int32_t> output() const { return output_; }

  /// Each start has other values. Only a persistent call is made once for all its starts.
  void start() {
    std::iota(input_.begin(), input_.end(), ++starts_ * rank_.rank());
    if (args.form == GPUCOLL_NONBLOCKING && request_ != nullptr)
      rank_.free(std::exchange(request_, nullptr));
    if (request_ == nullptr) error_ = rank_.call(args, &request_, comm_);
    if (args.form == GPUCOLL_PERSISTENT && request_ != nullptr) rank_.start(request_);
  }

  /// Returns the call's error code. Without an error, the sum must be right.
  int finish() {
    if (request_ != nullptr) error_ = rank_.wait(request_);
    constexpr int kSumOfRanks = Job::kRanks * (Job::kRanks - 1) / 2;
    int wrong = 0;
    for (int i = 0; error_ == 0 && i < std::ssize(output_); ++i)
      wrong += output_[i] != starts_ * kSumOfRanks + i * Job::kRanks ? 1 : 0;
    EXPECT_EQ(wrong, 0) << "on rank " << rank_.rank();
    return error_;
  }

  int run() {
    start();
    return finish();
  }

  gpucoll_args args;

 private:
  Rank& rank_;
  std::shared_ptr<void> memory_;
  std::vector<int32_t> host_;
  std::span<int32_t> input_;
  std::span<int32_t> output_;
  FakeRequest* request_ = nullptr;
  int comm_ = 0;
  int starts_ = 0;
  int error_ = 0;
};

}  // namespace gpucoll::test
