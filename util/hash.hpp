// Names that ranks derive on their own, and that must come out the same on all.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace gpucoll {

/// Never zero, which marks a free place in shared tables.
inline uint64_t mix(uint64_t seed, uint64_t value) {
  const std::array words = {seed, value};
  const std::string_view bytes(reinterpret_cast<const char*>(words.data()), sizeof words);
  return std::hash<std::string_view>{}(bytes) | 1U;
}

inline uint64_t mix(uint64_t seed, std::span<const std::byte> bytes) {
  return mix(seed, std::hash<std::string_view>{}(
                       {reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

}  // namespace gpucoll
