#include "core/context/mappings.hpp"

#include <algorithm>

#include "util/error.hpp"

namespace gpucoll {

Exports::Lease Exports::export_allocation(Device& device, const Allocation& allocation,
                                          Claim claim) {
  if (const auto found = entries_.find(allocation.id); found != entries_.end()) {
    if (found->second.lease) return found->second.lease;
    entries_.erase(found);  // after a failure below, the uses are counted again from zero
  } else if (claim == Claim::if_reused) {
    return nullptr;
  }

  const uint64_t held = claim == Claim::unbounded ? 0 : round_up(allocation.bytes, kCudaBlockBytes);
  uint32_t index = 0;
  try {
    if (held > 0 && !has_room(device, held)) return nullptr;
    // Withdraw freed allocations first: a peer must unmap an address before it can map it again.
    sweep();
    while (index < ShmSegment::kExports && !is_vacant(index)) ++index;
    if (index == ShmSegment::kExports) return nullptr;
    shm_.exports[index].handle = device.share(allocation);
  } catch (const Error&) {
    return nullptr;  // the call can still run over the links, without zero-copy
  }
  for (auto& [owner, account] : accounts_) account.bytes.erase(index);
  if (held > 0) accounts_[&device].bytes[index] = held;
  shm_.exports[index].bytes = allocation.bytes;
  // Peers read the export after a call descriptor names it. Publishing that orders these stores.
  shm_.exports[index].allocation.store(allocation.id, std::memory_order_relaxed);
  return (entries_[allocation.id] = {allocation.base, std::make_shared<uint32_t>(index)}).lease;
}

uint64_t Exports::Account::total() const {
  uint64_t sum = 0;
  for (const auto& [index, held] : bytes) sum += held;
  return sum;
}

/// Asking the driver takes microseconds, so the cached bound refuses a buffer that is too large.
bool Exports::has_room(Device& device, uint64_t bytes) {
  Account& account = accounts_[&device];
  std::erase_if(account.bytes, [&](const auto& item) { return is_vacant(item.first); });
  const uint64_t needed = account.total() + bytes;
  if (needed <= account.last_bound)
    account.last_bound = bound(device.memory_info(), account.sharers);
  return needed <= account.last_bound;
}

void Exports::keep_within_bound(Device& device, int sharers) {
  Account& account = accounts_[&device];
  account.sharers = sharers;
  account.last_bound = UINT64_MAX;
  std::erase_if(account.bytes, [&](const auto& item) { return is_vacant(item.first); });
  if (account.bytes.empty()) return;
  // The factor of two keeps a buffer from being mapped and unmapped over and over.
  if (account.total() <= 2 * bound(device.memory_info(), sharers)) return;
  std::erase_if(entries_, [&](const auto& item) {
    const Entry& entry = item.second;
    if (entry.lease.use_count() != 1 || !account.bytes.contains(*entry.lease)) return false;
    withdraw(entry);
    return true;
  });
}

void Exports::withdraw(const Entry& entry) {
  if (entry.lease) shm_.exports[*entry.lease].allocation.store(0, std::memory_order_relaxed);
}

bool Exports::is_vacant(uint32_t index) const {
  const Export& place = shm_.exports[index];
  return place.allocation.load(std::memory_order_relaxed) == 0 && place.mappings == 0;
}

void Exports::count_use(const Allocation& allocation) {
  if (entries_.contains(allocation.id)) return;
  Candidate& candidate = candidates_[allocation.base];
  if (candidate.id != allocation.id) candidate = {allocation.id, 0};
  if (++candidate.uses < kUsesBeforeMapping) return;
  candidates_.erase(allocation.base);
  entries_[allocation.id] = {allocation.base, nullptr};
}

void Exports::sweep() {
  const auto freed = [&](uintptr_t base, uint64_t id) {
    return backend_.locate(reinterpret_cast<const void*>(base)).id != id;
  };
  std::erase_if(candidates_, [&](const auto& item) { return freed(item.first, item.second.id); });
  std::erase_if(entries_, [&](const auto& item) {
    const auto& [id, entry] = item;
    if (!freed(entry.base, id)) return false;
    withdraw(entry);
    return true;
  });
}

const Storage& Imports::open(const ShmSegment& owner, const BufferExport& buffer,
                             std::span<const Block> blocks) {
  const Export& source = owner.exports[buffer.export_index % ShmSegment::kExports];
  const uint64_t room = source.bytes - std::min(buffer.offset, source.bytes);
  const auto fits = [&](const Block& block) {
    return block.bytes <= room - std::min(block.offset, room);
  };
  if (source.allocation.load(std::memory_order_relaxed) != buffer.allocation ||
      !std::ranges::all_of(blocks, fits)) {
    throw Error(Error::Kind::system, "a peer offers memory that it does not have");
  }
  const auto found = entries_.find(&source);
  if (found != entries_.end() && found->second.allocation == buffer.allocation) {
    return found->second.memory;
  }
  sweep();
  ++source.mappings;
  const std::shared_ptr<void> counted(nullptr, [&source](void*) { --source.mappings; });
  // Repeated calls keep weak references, and those would keep alive what a deleter has captured.
  const auto mapping = std::make_shared<Storage>(device_.map(source.handle, counted));
  return (entries_[&source] = {buffer.allocation, {mapping, mapping->get()}}).memory;
}

void Imports::sweep() {
  std::erase_if(entries_, [&](const auto& item) {
    const auto& [source, entry] = item;
    return source->allocation.load(std::memory_order_relaxed) != entry.allocation;
  });
}

}  // namespace gpucoll
