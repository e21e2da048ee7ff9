// Finds stream calls that do not match across ranks, without making any call wait.
//
// A rank compares its collectives with those of the previous rank of its node, and a node's leader
// also with those of the previous node's leader. That chain joins all ranks. A receive is compared
// with its send. A peer on this node has its calls in its record, and a peer on another node sends
// them in batches. Calls of this class must not overlap.
#pragma once

#include <deque>

#include "core/context/team.hpp"

namespace gpucoll {

class StreamMatcher {
 public:
  /// All ranks of the team must give the same `topic`, and no other team may.
  StreamMatcher(Team& team, uint64_t topic) : team_(team), topic_(topic) {}

  /// Gives one of this rank's calls its number, and keeps it for the comparison.
  void add(RecordedCall& call);
  /// Sends this rank's new calls to other nodes, and compares all calls that both sides have made.
  void compare();
  /// Returns whether a call awaits its counterpart from another node.
  [[nodiscard]] bool awaits_other_nodes() const;

  struct Mismatch {
    std::string message;
    /// Once a rank has captured a call, its graphs may make calls that its host never sees. The
    /// calls can then differ in a correct program.
    bool is_certain;
  };
  /// Returns the first mismatch, after which the comparison stops.
  [[nodiscard]] const std::optional<Mismatch>& mismatch() const { return mismatch_; }

 private:
  /// The calls of two ranks that must be alike: their collectives, or their messages one way.
  struct Pairing {
    std::deque<RecordedCall> own;
    std::deque<RecordedCall> theirs;
    uint64_t cursor = 0;  ///< the next call to read in the record of a peer on this node
  };
  using Key = std::pair<int, CallKind::Part>;  ///< the peer, and its side of the calls

  [[nodiscard]] bool is_local(int rank) const {
    return team_.cluster().node_of(rank) == team_.node();
  }
  void expect(const Key& key, const RecordedCall& call);
  void exchange_notes();
  void compare(const Key& key, Pairing& pairing);

  Team& team_;
  const uint64_t topic_;
  uint64_t collectives_ = 0;
  std::map<Key, uint64_t> messages_;  ///< This counts the calls by peer, and by this rank's side.
  std::map<Key, Pairing> pairings_;
  std::map<int, std::vector<RecordedCall>> outbox_;
  std::optional<Mismatch> mismatch_;
};

}  // namespace gpucoll
