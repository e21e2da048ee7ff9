// One call's talk on the board: each rank posts what it holds, reads the others' posts, and votes.
// On several nodes, each one's leader then takes its votes to a referendum.
// Nothing here waits: a method that needs a slower rank says so, and is called again.
#pragma once

#include "core/context/team.hpp"

namespace gpucoll {

class Agreement {
 public:
  Agreement(Process& process, Team& team, uint64_t tag, std::optional<Turn> turn);
  ~Agreement();
  Agreement(const Agreement&) = delete;
  Agreement& operator=(const Agreement&) = delete;

  [[nodiscard]] Post& own() const { return own_; }
  void publish();

  /// True once every rank has posted, or has passed on to the stock component.
  bool gather();
  [[nodiscard]] bool all_posted() const { return posted_ == ranks_; }
  [[nodiscard]] std::span<Post* const> posts() const { return std::span(posts_).first(heard_); }
  /// Fills in the ballot's first caller and its odd one. All must have posted.
  void compare_calls(Ballot& ballot) const;
  /// The ranks of this node that have not come, by their index.
  [[nodiscard]] std::vector<int> absent() const;
  /// On a node's leader: the nodes whose ballots it waits for.
  [[nodiscard]] std::vector<int> awaited_nodes() const {
    return referendum_ ? referendum_->awaited() : std::vector<int>();
  }

  [[nodiscard]] int attempt() const { return attempt_; }
  void vote(Verdict verdict, uint64_t time);
  /// Once all have voted, returns the result and begins the next attempt. `blank` is this node's
  /// ballot but for the votes.
  std::optional<Ballot> tally(const Ballot& blank);

 private:
  std::optional<Ballot> hear_all_nodes(const Ballot& own);

  Board& board_;
  Team& team_;
  uint64_t tag_;
  std::optional<Turn> turn_;
  const int ranks_;  ///< on this node
  Post& own_;
  std::unique_ptr<Referendum> referendum_;
  bool published_ = false;
  std::array<Post*, kMaxRanks> posts_;
  int heard_ = 0;
  int posted_ = 0;
  int attempt_ = 0;
};

}  // namespace gpucoll
