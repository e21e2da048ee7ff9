// The order in which an endpoint runs its kernels.
//
// Teams share links, so two endpoints must run the calls that they have in common in one order,
// whatever order they were started in. This is Skeen's atomic multicast: each rank proposes a time
// from its own clock, the greatest becomes the call's time, and a call runs when it is the
// earliest. A rank proposes only once all have started the call, so none stays open for long.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace gpucoll {

class RunQueue {
 public:
  /// A call keeps its place, and holds up later ones, until it is settled or leaves.
  uint64_t propose(uint64_t tag) {
    entries_.emplace_back(++clock_, tag);
    return clock_;
  }

  void settle(uint64_t tag, uint64_t time) {
    leave(tag);
    const Entry entry{time, tag};
    entries_.insert(std::upper_bound(entries_.begin(), entries_.end(), entry), entry);
    clock_ = std::max(clock_, time);
  }

  /// For a settled call. Once true, it stays so until the call leaves.
  [[nodiscard]] bool is_next(uint64_t tag) const { return entries_.front().second == tag; }

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  void leave(uint64_t tag) {
    std::erase_if(entries_, [=](const Entry& entry) { return entry.second == tag; });
  }

 private:
  using Entry = std::pair<uint64_t, uint64_t>;  // time, tag

  std::vector<Entry> entries_;
  uint64_t clock_ = 0;
};

}  // namespace gpucoll
