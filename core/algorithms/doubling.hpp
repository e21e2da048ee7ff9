// Recursive doubling: who meets whom, so that all come to know what all have in log2 N rounds.
#pragma once

#include <vector>

namespace gpucoll {

struct Doubling {
  /// So few are quicker to meet all at once.
  static constexpr int kMaxInOneRound = 4;

  Doubling(int place, int size);

  /// The messages that follow one another, a guest's included.
  static int count_hops(int size);

  /// Beyond the largest power of two, a place is a guest. It hands its part to a host before the
  /// first round, and gets the result after the last.
  int host = -1;
  int guest = -1;
  /// The places that swap what they have in each round, in order and with this one among them.
  std::vector<std::vector<int>> rounds;
};

}  // namespace gpucoll
