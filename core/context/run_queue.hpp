// The order in which a device context runs its kernels.
//
// Teams share links, so two device contexts must run their common calls in the same order, whatever
// order they were started in. This is Skeen's atomic multicast: each rank proposes a timestamp from
// its logical clock, the greatest becomes the call's timestamp, and the earliest call runs next.
//
// A call may also reserve an empty queue. No other call proposes a time until that call is settled,
// so it is certain to be the next, and can launch its kernel before its timestamp is known.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

namespace gpucoll {

class RunQueue {
 public:
  /// Who is waiting for the call at the front of the queue.
  enum class Waiter : uint8_t { nobody, same_team, other_team };

  /// Returns this rank's proposal, or nothing while the queue is reserved. The call blocks later
  /// calls until it is settled or leaves.
  std::optional<uint64_t> propose(uint64_t tag, uint64_t team) {
    if (reserved_) {
      note_waiter(team);
      return std::nullopt;
    }
    entries_.push_back({++clock_, tag, team});
    return clock_;
  }

  /// Reserves the queue for the call that has just proposed, if no other call is in the queue.
  bool try_to_reserve() { return reserved_ = entries_.size() == 1; }
  [[nodiscard]] bool is_reserved_for(uint64_t tag) const {
    return reserved_ && entries_.front().tag == tag;
  }

  void settle(uint64_t tag, uint64_t time) {
    const Entry entry{time, tag, find(tag).team};
    leave(tag);
    const auto order = [](const Entry& one) { return std::tuple(one.time, one.tag); };
    entries_.insert(std::ranges::upper_bound(entries_, order(entry), {}, order), entry);
    clock_ = std::max(clock_, time);
  }

  /// Whether a settled call may run. Once true, the answer stays true until the call leaves.
  bool is_next(uint64_t tag) {
    if (entries_.front().tag == tag) return true;
    note_waiter(find(tag).team);
    return false;
  }

  /// Returns who has had to wait for a call, in `propose` or in `is_next`.
  [[nodiscard]] Waiter waiter_for(uint64_t tag) const {
    return !empty() && entries_.front().tag == tag ? entries_.front().waiter : Waiter::nobody;
  }

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  void leave(uint64_t tag) {
    if (is_reserved_for(tag)) reserved_ = false;
    std::erase_if(entries_, [=](const Entry& entry) { return entry.tag == tag; });
  }

 private:
  struct Entry {
    uint64_t time;
    uint64_t tag;
    uint64_t team;
    Waiter waiter = Waiter::nobody;
  };

  Entry& find(uint64_t tag) { return *std::ranges::find(entries_, tag, &Entry::tag); }

  void note_waiter(uint64_t team) {
    Entry& front = entries_.front();
    front.waiter =
        std::max(front.waiter, team == front.team ? Waiter::same_team : Waiter::other_team);
  }

  std::vector<Entry> entries_;
  uint64_t clock_ = 0;
  bool reserved_ = false;
};

}  // namespace gpucoll
