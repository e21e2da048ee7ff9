// The host's side of the doorbell: hands programs to a kernel on standby, and knows if one is
// there.
#pragma once

#include <optional>

#include "kernels/program/doorbell.hpp"

namespace gpucoll {

class DoorbellWriter {
 public:
  /// Both are zeroed. The second lies in device memory.
  DoorbellWriter(Doorbell* from_host, Doorbell* from_first_block, uint32_t last_ticket = 0)
      : bell_(from_host), from_first_block_(from_first_block), ticket_(last_ticket) {}

  /// If no kernel with the program's number of blocks is waiting, returns the parameter of the one
  /// that must now be started, behind any earlier one.
  std::optional<PersistentArgs> ring(const Program& program, uint32_t stay_ns);
  /// Whether the kernel left before the last program reached it. It says so once.
  bool missed();
  /// Has the kernel leave, once it has run what it was given.
  void dismiss();

 private:
  [[nodiscard]] bool has_missed(uint32_t ticket) const;

  Doorbell* bell_;
  Doorbell* from_first_block_;
  uint32_t ticket_;
  std::optional<uint32_t> rung_;
  uint32_t blocks_ = 0;  ///< of the kernel, or zero once it is known to be leaving
};

}  // namespace gpucoll
