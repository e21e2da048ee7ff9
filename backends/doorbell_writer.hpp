// The host's side of the doorbell: posts programs to the persistent kernel, and tracks its life.
#pragma once

#include <optional>

#include "kernels/program/doorbell.hpp"

namespace gpucoll {

class DoorbellWriter {
 public:
  /// Both doorbells must be zeroed. The second lies in device memory.
  DoorbellWriter(Doorbell* from_host, Doorbell* from_first_block, uint32_t last_ticket = 0)
      : bell_(from_host), from_first_block_(from_first_block), ticket_(last_ticket) {}

  /// If no persistent kernel with the program's number of blocks is waiting, returns the parameter
  /// of a new one, which the caller must launch behind any earlier one.
  std::optional<PersistentArgs> post(const Program& program, uint32_t idle_ns);
  /// Returns true, once, if the kernel exited before the last program reached it.
  bool missed();
  /// Makes the kernel exit, once it has run what was posted.
  void stop_persistent();

 private:
  [[nodiscard]] bool has_missed(uint32_t ticket) const;

  Doorbell* bell_;
  Doorbell* from_first_block_;
  uint32_t ticket_;
  std::optional<uint32_t> posted_;
  uint32_t blocks_ = 0;  ///< the kernel's blocks, or zero once it is known to be exiting
};

}  // namespace gpucoll
