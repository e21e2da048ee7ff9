#include "tests/unit/harness/visibility.hpp"

#include <algorithm>

namespace gpucoll::test {
namespace {

constexpr uint64_t kNever = UINT64_MAX;

uint64_t first_after(const std::vector<uint64_t>& times, uint64_t time) {
  const auto found = std::ranges::upper_bound(times, time);
  return found != times.end() ? *found : kNever;
}

}  // namespace

void Visibility::store(const Block& block, const void* address, bool by_switch) {
  stores_[address] = {&block, ++time_, by_switch};
}

void Visibility::load(const Block& block, const void* address, bool by_switch) {
  const auto found = stores_.find(address);
  if (found != stores_.end() && violation_ == nullptr)
    violation_ = judge(found->second, block, by_switch);
}

void Visibility::read_on_host(std::span<const std::byte> memory) {
  const Block& host = launch();
  for (size_t at = 0; at < memory.size(); at += 2) load(host, &memory[at], false);
}

const char* Visibility::judge(const Store& store, const Block& reader, bool by_switch) {
  if (store.writer == &reader && !by_switch && !store.by_switch) return nullptr;
  const uint64_t released = first_after(store.writer->releases, store.time);
  if (released == kNever) return "a store is read before it is released";
  if (store.writer != &reader && reader.acquired < released)
    return "a store is read without an acquire";
  if (by_switch == store.by_switch) return nullptr;
  const uint64_t fenced = first_after(store.writer->alias_fences, store.time);
  const bool by_writer =
      fenced != kNever && first_after(store.writer->releases, fenced) <= reader.acquired;
  return by_writer || first_after(reader.alias_fences, released) != kNever
             ? nullptr
             : "nobody has fenced the aliases";
}

}  // namespace gpucoll::test
