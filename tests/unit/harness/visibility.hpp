// The GPU's memory model, as far as the protocols rely on it. A block may read what another has
// stored only if the writer has released it, and the reader has acquired since. The switch counts
// as another block. Between unicast and multicast addresses, one of the two must also fence
// the aliases.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <unordered_map>
#include <vector>

namespace gpucoll::test {

class Visibility {
 public:
  /// The times at which one block of one launch has fenced.
  struct Block {
    uint64_t acquired;
    std::vector<uint64_t> releases{};
    std::vector<uint64_t> alias_fences{};
  };

  /// A launch acquires.
  Block& launch() { return blocks_.emplace_back(Block{++time_}); }
  void acquire(Block& block) { block.acquired = ++time_; }
  void release(Block& block) { block.releases.push_back(++time_); }
  void fence_aliases(Block& block) { block.alias_fences.push_back(++time_); }

  void store(const Block& block, const void* address, bool by_switch);
  void load(const Block& block, const void* address, bool by_switch);
  /// Reads memory as the application does once its call has ended.
  void read_on_host(std::span<const std::byte> memory);

  /// Describes the first read that might have been stale. Null if there is none.
  [[nodiscard]] const char* violation() const { return violation_; }

 private:
  struct Store {
    const Block* writer;
    uint64_t time;
    bool by_switch;
  };

  static const char* judge(const Store& store, const Block& reader, bool by_switch);

  std::deque<Block> blocks_;
  std::unordered_map<const void*, Store> stores_;
  uint64_t time_ = 0;
  const char* violation_ = nullptr;
};

}  // namespace gpucoll::test
