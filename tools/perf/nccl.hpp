// Loads an installed NCCL by its path, to compare gpucoll with it.
#pragma once

#include "tools/perf/streams.hpp"

namespace gpucoll::perf {

class Nccl {
 public:
  /// Collective over MPI_COMM_WORLD.
  Nccl(const Options& options, int rank, int ranks);

  [[nodiscard]] std::string version() const;  ///< such as "NCCL 2.30.7"
  [[nodiscard]] Enqueue bind(std::string_view collective, const Arguments& arguments) const;
  /// Allocates memory, and registers it as a symmetric window. It is collective, as is the release.
  [[nodiscard]] std::shared_ptr<void> allocate_window(size_t bytes) const;

 private:
  template <class... Parameters>
  Enqueue bind_call(const char* name, Parameters... parameters) const;
  template <class Signature>
  Signature* function(const char* name) const;
  void check(int result) const;

  void* library_;
  int type_;
  int op_;
  std::shared_ptr<void> comm_;
};

}  // namespace gpucoll::perf
