// Records the datatypes and operations that gpucoll.h hands out, and maps MPI handles to
// reductions. MPI sees them as derived types and user-defined operations. The class is thread-safe.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/call/services.h"
#include "kernels/program/base.hpp"

namespace gpucoll {

class OpRegistry {
 public:
  struct Handles {
    void* type;
    void* op;
  };

  explicit OpRegistry(const gpucoll_type_services& services) : services_(services) {}

  void add_type(void* type, gpucoll_element element);
  /// An operation whose reduction names no element type accepts every element type.
  void add_op(void* op, const Reduction& reduction);

  [[nodiscard]] gpucoll_element element(void* type) const;
  /// The reducer is empty if no kernel supports the pair. Throws if a gpucoll op rejects the type.
  [[nodiscard]] Reduction reduction(void* op, void* type) const;
  [[nodiscard]] bool scales(void* op) const {
    return find(op).value_or(Reduction{}).scaling != Scaling::none;
  }
  /// gpucoll's unscaled sum. It is registered before any operation that scales.
  [[nodiscard]] void* sum() const { return sum_; }

  /// The type and operation that reduce a `PartialMean`. They are set before any average exists.
  [[nodiscard]] Handles partial_means() const { return partial_means_; }
  void set_partial_means(Handles handles) { partial_means_ = handles; }

 private:
  struct Op {
    void* function;  ///< differs if the application's own op has reused the freed handle
    Reduction reduction;
  };

  [[nodiscard]] std::optional<Reduction> find(void* op) const;

  const gpucoll_type_services& services_;
  std::atomic<void*> types_[GPUCOLL_NO_ELEMENT] = {};
  std::atomic<void*> sum_ = nullptr;
  Handles partial_means_{};
  mutable std::mutex mutex_;
  std::unordered_map<void*, Op> ops_;
};

}  // namespace gpucoll
