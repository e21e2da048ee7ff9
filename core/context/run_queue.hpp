// The order in which a device context runs its kernels.
//
// Teams share links, so two device contexts must run their common calls in the same order, whatever
// order they were started in. This is Skeen's atomic multicast: each rank proposes a timestamp from
// its logical clock, the greatest becomes the call's timestamp, and the earliest call runs next. A
// rank proposes only after all ranks have started the call, so proposals settle quickly.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace gpucoll {

class RunQueue {
 public:
  /// Returns this rank's proposal. The call blocks later calls until it is settled or leaves.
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

  /// Whether a settled call may run. Once true, the answer stays true until the call leaves.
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
