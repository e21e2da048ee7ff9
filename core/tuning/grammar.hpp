// The kinds of value that parameters take, and what each spelling means.
#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace gpucoll {

struct Grammar {
  enum class Kind { word, whole_number, seconds, microseconds, path, list };

  struct Meaning {
    int value;
    std::string_view words;  ///< with spaces between them
  };

  Kind kind;
  const char* valid;                    ///< for messages and help texts
  std::span<const Meaning> meanings{};  ///< of the words that it takes, also beside numbers
  double minimum = 0;
  double limit = 0;

  /// The value of a word or a number that has nothing around it. Empty if it is bad.
  [[nodiscard]] std::optional<double> read(std::string_view typed) const;
};

namespace grammar {

extern const Grammar kFlag, kBackend, kAlgorithm, kProtocol, kNvls, kCollnet, kGdr, kSharing,
    kP2pLevel, kFault, kVerbosity, kPriority, kChannels, kClusterSize, kTrafficClass, kThreads,
    kVirtualNodes, kCpuDevices, kStandby, kWarnAfter, kTimeout, kPath, kDevices;

}  // namespace grammar
}  // namespace gpucoll
