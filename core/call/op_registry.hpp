// The datatypes and operations that gpucoll.h hands out, and what any pair of handles reduces.
// To MPI they are derived types and user-defined operations. Thread-safe.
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
  /// An operation with no element serves them all.
  void add_op(void* op, const Reduction& reduction);

  [[nodiscard]] gpucoll_element element(void* type) const;
  /// Its reducer is empty if no kernel does it. Throws if one of these operations lacks the type.
  [[nodiscard]] Reduction reduction(void* op, void* type) const;
  [[nodiscard]] bool scales(void* op) const {
    return find(op).value_or(Reduction{}).scaling != Scaling::none;
  }
  /// A plain sum of any element. There is one before any operation that scales.
  [[nodiscard]] void* sum() const { return sum_; }

  /// What reduces a `PartialMean`. It is set before there is an operation that averages.
  [[nodiscard]] Handles partial_means() const { return partial_means_; }
  void set_partial_means(Handles handles) { partial_means_ = handles; }

 private:
  struct Op {
    void*
        function;  ///< tells it from an application's, made at the same address after it was freed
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
