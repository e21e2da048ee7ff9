// The agreement on a call that repeats an earlier one. It takes the place of the voting loop.
//
// Each rank of the node names the call that it repeats, and proposes a time for the run queue. If
// all name the same call, then all have the programs that they agreed on for that call. If a rank
// names another, or announces the call without an offer, all ranks go through the voting loop.
//
// Either all ranks of the node find their offers accepted, or none does. No method waits, and all
// need the process's mutex.
#pragma once

#include "core/context/team.hpp"

namespace gpucoll {

class Offer {
 public:
  enum class Outcome { open, accepted, declined };

  /// Publishes the offer. `precedent` is the tag of the earlier call.
  Offer(Team& team, const CallId& call_id, uint64_t precedent, uint64_t time);

  /// Must not be called again once the outcome is known.
  Outcome poll();
  /// Takes an open offer back. Returns false if it is too late, since a peer may have accepted it.
  bool withdraw();
  /// Returns the latest time that a rank has proposed, once the offer is accepted.
  [[nodiscard]] uint64_t time() const { return time_; }

 private:
  [[nodiscard]] const OfferSlot* slot_of(int index) const;
  [[nodiscard]] bool has_offered(int index) const;
  Outcome decline();

  Team& team_;
  const CallId call_id_;
  const uint64_t tag_;
  const uint64_t precedent_;
  const int ranks_;
  const int turn_;  ///< Which of a group's two slots this offer takes.
  OfferSlot& own_;
  uint64_t time_;
  int heard_ = 0;  ///< The ranks before this index have made an offer.
};

}  // namespace gpucoll
