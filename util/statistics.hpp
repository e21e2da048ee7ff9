// How many calls, and how many bytes, took each path.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace gpucoll {

class Statistics {
 public:
  struct Totals {
    uint64_t calls = 0;
    uint64_t bytes = 0;
    uint64_t zero_copy_calls = 0;
  };

  /// Keyed by collective and path, such as "allreduce" and "ring/ll128".
  using Table = std::map<std::pair<std::string, std::string>, Totals>;

  /// `names` returns the table's key. That is slow, so it runs only once for each `id`.
  template <class Names>
  void count(uint64_t id, Names names, uint64_t bytes, bool zero_copy) {
    const std::lock_guard lock(mutex_);
    Totals*& totals = by_id_[id];
    if (totals == nullptr) totals = &table_[names()];
    ++totals->calls;
    totals->bytes += bytes;
    totals->zero_copy_calls += zero_copy ? 1 : 0;
  }

  /// Returns what has been counted, and starts afresh.
  Table take() {
    const std::lock_guard lock(mutex_);
    by_id_.clear();
    return std::exchange(table_, {});
  }

 private:
  std::mutex mutex_;
  Table table_;
  std::map<uint64_t, Totals*> by_id_;
};

}  // namespace gpucoll
