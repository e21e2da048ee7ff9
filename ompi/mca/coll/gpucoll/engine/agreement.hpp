// One call's talk on the board: each rank posts what it holds, reads the others' posts, and votes.
// Nothing here waits: a method that needs a slower rank says so, and is called again.
#pragma once

#include "engine/team.hpp"

namespace gpucoll {

class Agreement {
 public:
  /// A call's place in a lane. A start of a persistent request has none: all ranks will post.
  struct Turn {
    int lane;
    uint64_t number;
  };

  struct Tally {
    Verdict verdict;
    int rank;       ///< the lowest that gave it
    uint64_t time;  ///< the latest that was proposed
  };

  Agreement(Board& board, Team& team, uint64_t tag, std::optional<Turn> turn);
  ~Agreement();
  Agreement(const Agreement&) = delete;
  Agreement& operator=(const Agreement&) = delete;

  [[nodiscard]] Post& own() const { return own_; }
  void publish();

  /// True once every rank has posted, or has passed on to the stock component.
  bool gather();
  [[nodiscard]] bool all_posted() const { return posted_ == team_.size(); }
  [[nodiscard]] std::span<Post* const> posts() const { return std::span(posts_).first(heard_); }

  [[nodiscard]] int attempt() const { return attempt_; }
  void vote(Verdict verdict, uint64_t time);
  /// Once all have voted, returns the result and begins the next attempt.
  std::optional<Tally> tally();

 private:
  Board& board_;
  Team& team_;
  uint64_t tag_;
  std::optional<Turn> turn_;
  Post& own_;
  bool published_ = false;
  std::array<Post*, kMaxRanks> posts_;
  int heard_ = 0;
  int posted_ = 0;
  int attempt_ = 0;
};

}  // namespace gpucoll
