// Hashes for the keys and tags that each rank computes by itself, and that must match on all ranks.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace gpucoll {

/// The result is odd, and so never zero, which marks a free entry in shared tables. This is inline
/// because a short call computes several tags, and each page of code costs it a TLB miss.
inline uint64_t mix(uint64_t seed, uint64_t value) {
  const auto scramble = [](uint64_t word) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    for (const int shift : {32, 29, 32}) word = (word ^ word >> shift) * kGoldenRatio;
    return word ^ word >> 32;
  };
  return scramble(scramble(~seed) + value) | 1U;
}

inline uint64_t mix(uint64_t seed, std::span<const std::byte> bytes) {
  return mix(seed, std::hash<std::string_view>{}(
                       {reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

}  // namespace gpucoll
