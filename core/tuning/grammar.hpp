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
    std::string_view words;  ///< synonyms, separated by spaces
  };

  Kind kind;
  const char* valid;                    ///< the valid values, for messages and help texts
  std::span<const Meaning> meanings{};  ///< the accepted words, which numeric kinds may have too
  double minimum = 0;
  double limit = 0;

  /// Parses a word or a number without quotes or blanks. Empty if the text is invalid.
  [[nodiscard]] std::optional<double> read(std::string_view typed) const;
};

namespace grammar {

extern const Grammar kFlag, kBackend, kAlgorithm, kProtocol, kNvls, kCollnet, kNetwork, kGdr,
    kSharing, kP2pLevel, kFault, kVerbosity, kPriority, kChannels, kClusterSize, kTrafficClass,
    kThreads, kVirtualNodes, kCpuDevices, kPercent, kStandby, kWarnAfter, kTimeout, kPath, kDevices;

}  // namespace grammar
}  // namespace gpucoll
