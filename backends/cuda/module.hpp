// gpucoll's kernels, loaded in one context, which must be current to launch them.
#pragma once

#include "backends/cuda/context.hpp"
#include "kernels/program/doorbell.hpp"
#include "kernels/program/kernel_table.hpp"
#include "kernels/program/occupy.hpp"

namespace gpucoll {

class Module {
 public:
  /// An early launch (programmatic dependent launch) overlaps the end of the previous kernel, which
  /// saves a microsecond or two. Not every driver can capture one.
  enum class Start { plain, early };

  explicit Module(const std::shared_ptr<const Context>& context);

  [[nodiscard]] CUfunction kernel(KernelId id) const { return kernels_[static_cast<int>(id)]; }
  void launch(const Program& program, CUstream stream, Start when) const;
  void copy(std::span<const Transfer> transfers, CUstream stream) const;
  void upload_args(Pack* to, std::span<const Pack> packs, CUstream stream) const;

  /// Launches a grid of `columns` by `rows` blocks. `parameters` must have the kernel's types.
  template <class... Parameters>
  void start(KernelId id, unsigned columns, unsigned rows, unsigned threads, CUstream stream,
             const Parameters&... parameters) const {
    void* addresses[] = {const_cast<void*>(static_cast<const void*>(&parameters))...};
    GPUCOLL_CU(cu_, cuLaunchKernel, kernel(id), columns, rows, 1, threads, 1, 1, 0, stream,
               addresses, nullptr);
  }

 private:
  const Driver& cu_;
  std::shared_ptr<CUmod_st> module_;
  std::array<CUfunction, static_cast<size_t>(KernelId::count)> kernels_{};
  bool has_clusters_ = false;
  bool starts_early_ = false;
};

}  // namespace gpucoll
