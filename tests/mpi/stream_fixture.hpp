// The fixture for the tests of gpucoll.h.
#pragma once

#include <map>

#include "include/gpucoll.h"
#include "tests/mpi/fixture.hpp"
#include "tests/support/gpu.hpp"

#define EXPECT_OK(call) EXPECT_EQ(call, GPUCOLL_SUCCESS) << gpucoll_last_error()

namespace gpucoll::test {

/// A CUDA stream. It is null on the CPU backend, where a stream call is synchronous.
class TestStream {
 public:
  TestStream() {
#ifdef GPUCOLL_WITH_CUDA
    if (on_gpu()) stream_ = gpu::make_stream(cudaStreamNonBlocking);
#endif
  }

  operator gpucoll_stream() const { return stream_.get(); }  // NOLINT(*-explicit-*)

  void wait() const {
#ifdef GPUCOLL_WITH_CUDA
    if (stream_) gpu::check(cudaStreamSynchronize(stream_.get()));
#endif
  }

  template <class T>
  [[nodiscard]] std::vector<T> read(const Array<T>& array) const {
    wait();
    return array.read();
  }

 private:
  std::shared_ptr<CUstream_st> stream_;
};

class StreamTest : public MpiTest {
 protected:
  using Keys = std::map<std::string, std::string>;

  /// Replaces `world` with a duplicate that has these info keys, each prefixed with "gpucoll_".
  void renew(const Keys& keys) {
    MPI_Comm_free(&world);
    with_info(keys, [&](MPI_Info info) { MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &world); });
  }

  void set(const Keys& keys) const {
    with_info(keys, [&](MPI_Info info) { MPI_Comm_set_info(world, info); });
  }

  [[nodiscard]] static bool on_one_node() { return settings().virtual_nodes < 2; }

  [[nodiscard]] uint64_t counted(gpucoll_counter counter) const {
    return test::counted(world, counter);
  }

  TestStream stream;

 private:
  template <class Use>
  static void with_info(const Keys& keys, Use use) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    for (const auto& [key, value] : keys)
      MPI_Info_set(info, ("gpucoll_" + key).c_str(), value.c_str());
    use(info);
    MPI_Info_free(&info);
  }
};

}  // namespace gpucoll::test
