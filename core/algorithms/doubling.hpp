// The schedule of recursive doubling: one participant's partners in each of log2 N rounds.
#pragma once

#include <vector>

namespace gpucoll {

struct Doubling {
  /// Up to this many participants are faster in a single all-to-all round.
  static constexpr int kMaxInOneRound = 4;

  Doubling(int place, int size);

  /// The messages on the longest path, including those to and from a guest.
  static int count_hops(int size);

  /// A place beyond the largest power of two is a guest. It sends its data to a host before the
  /// first round, and receives the result after the last. -1 means that this place has none.
  int host = -1;
  int guest = -1;
  /// For each round, the places that exchange their data, in order and including this place.
  std::vector<std::vector<int>> rounds;
};

}  // namespace gpucoll
