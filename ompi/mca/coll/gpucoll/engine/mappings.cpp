#include "engine/mappings.hpp"

#include <algorithm>

#include "kernels/error.hpp"

namespace gpucoll {

std::optional<uint32_t> Exports::offer(Device& device, const Allocation& allocation, bool urgent) {
  if (const auto found = entries_.find(allocation.id); found != entries_.end()) {
    if (found->second.index) return found->second.index;
    entries_.erase(found);  // if it cannot be shared now, it must earn another try
  } else if (!urgent) {
    return std::nullopt;
  }

  // A peer must drop what used to lie at this address before it maps what lies there now.
  sweep();
  const std::span exports(page_.exports);
  const auto place = std::ranges::find_if(
      exports, [](const Export& e) { return e.allocation.load(std::memory_order_relaxed) == 0; });
  if (place == exports.end()) return std::nullopt;
  try {
    place->handle = device.share(allocation);
  } catch (const Error&) {
    return std::nullopt;  // FIFOs need no handle
  }
  const uint32_t index = place - exports.begin();
  entries_[allocation.id] = {allocation.base, index};
  place->bytes = allocation.bytes;
  // Peers learn of it from a post, whose publication orders these stores.
  place->allocation.store(allocation.id, std::memory_order_relaxed);
  return index;
}

void Exports::count_use(const Allocation& allocation) {
  if (entries_.contains(allocation.id)) return;
  Candidate& candidate = candidates_[allocation.base];
  if (candidate.id != allocation.id) candidate = {allocation.id, 0};
  if (++candidate.uses < kUsesBeforeMapping) return;
  candidates_.erase(allocation.base);
  entries_[allocation.id] = {allocation.base, std::nullopt};
}

void Exports::sweep() {
  const auto freed = [&](uintptr_t base, uint64_t id) {
    return backend_.locate(reinterpret_cast<const void*>(base)).id != id;
  };
  std::erase_if(candidates_, [&](const auto& item) { return freed(item.first, item.second.id); });
  std::erase_if(entries_, [&](const auto& item) {
    const auto& [id, entry] = item;
    if (!freed(entry.base, id)) return false;
    if (entry.index) page_.exports[*entry.index].allocation.store(0, std::memory_order_relaxed);
    return true;
  });
}

const Storage& Imports::open(const Page& owner, const Offer& offer, std::span<const Block> blocks) {
  const Export& source = owner.exports[offer.export_index % Page::kExports];
  const uint64_t room = source.bytes - std::min(offer.offset, source.bytes);
  const auto fits = [&](const Block& block) {
    return block.bytes <= room - std::min(block.offset, room);
  };
  if (source.allocation.load(std::memory_order_relaxed) != offer.allocation ||
      !std::ranges::all_of(blocks, fits)) {
    throw Error(Error::Kind::system, "a peer offers memory that it does not have");
  }
  const auto found = entries_.find(&source);
  if (found != entries_.end() && found->second.allocation == offer.allocation) {
    return found->second.memory;
  }
  close_withdrawn();
  Storage memory = device_.map(source.handle);
  return (entries_[&source] = {offer.allocation, std::move(memory)}).memory;
}

void Imports::close_withdrawn() {
  if (closed_.valid()) closed_.wait();
  take_withdrawn();
}

void Imports::sweep(std::vector<Storage>& garbage) {
  struct Batch {
    std::promise<void> closed;  ///< broken after `mappings` have gone, which ends the wait
    std::vector<Storage> mappings;
  };
  const auto batch = std::make_shared<Batch>();
  batch->mappings = take_withdrawn();
  if (batch->mappings.empty()) return;
  closed_ = batch->closed.get_future();
  garbage.emplace_back(batch, nullptr);
}

std::vector<Storage> Imports::take_withdrawn() {
  std::vector<Storage> withdrawn;
  std::erase_if(entries_, [&](const auto& item) {
    const auto& [source, entry] = item;
    if (source->allocation.load(std::memory_order_relaxed) == entry.allocation) return false;
    withdrawn.push_back(entry.memory);
    return true;
  });
  return withdrawn;
}

}  // namespace gpucoll
