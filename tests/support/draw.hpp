// Seeded random choices.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <random>
#include <ranges>

namespace gpucoll::test {

class Draw {
 public:
  explicit Draw(std::initializer_list<uint64_t> seeds) {
    std::seed_seq sequence(seeds);
    engine_.seed(sequence);
  }

  uint64_t bits() { return engine_(); }
  /// A random number from `low` to `high`, inclusive.
  int between(int low, int high) { return low + static_cast<int>(bits() % (high - low + 1)); }
  bool percent(int chance) { return between(0, 99) < chance; }
  /// A random number up to `limit`. All orders of magnitude occur, the largest most often.
  int scaled(int limit) {
    return between(0, percent(15) ? limit : limit >> between(0, std::bit_width(limit | 1U) - 1));
  }

  template <std::ranges::random_access_range Choices>
  auto among(const Choices& choices) {
    return choices[bits() % std::size(choices)];
  }

  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

  void shuffle(auto& items) { std::shuffle(items.begin(), items.end(), engine_); }

 private:
  std::mt19937_64 engine_;
};

}  // namespace gpucoll::test
