// Hashes for the keys and tags that each rank computes by itself, and that must match on all ranks.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace gpucoll {

/// The result is never zero, because zero marks a free entry in shared tables.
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
