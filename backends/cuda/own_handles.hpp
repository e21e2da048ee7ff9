// The IPC handles that this process has made. CUDA refuses to open a handle in the process that
// made it, so ranks that live in one process use each other's memory at its own address.
#pragma once

#include <map>

#include "backends/cuda/context.hpp"
#include "util/error.hpp"

namespace gpucoll {

/// Thread-safe.
class OwnHandles {
 public:
  static OwnHandles& get() {
    static auto* const instance = new OwnHandles;  // Threads may outlive static objects.
    return *instance;
  }

  /// Records memory of gpucoll's, which `map` keeps alive as an IPC mapping would.
  Storage track(Storage memory) {
    const std::lock_guard lock(mutex_);
    owners_[memory.get()] = memory;
    return memory;
  }

  void add(const IpcHandle& handle, const Allocation& allocation, CUcontext context) {
    auto* base = reinterpret_cast<std::byte*>(allocation.base);
    const std::lock_guard lock(mutex_);
    std::erase_if(owners_, [](const auto& item) { return item.second.expired(); });
    std::erase_if(entries_, [&](const auto& item) {
      const Entry& entry = item.second;
      return entry.owner ? entry.owner->expired() : entry.base == base && entry.id != allocation.id;
    });
    const auto owner = owners_.find(base);
    entries_[handle] = {base, allocation.id, context,
                        owner != owners_.end() ? std::optional(owner->second) : std::nullopt};
  }

  /// Makes the memory accessible to the current context. Returns null for another process's handle.
  Storage map(const Driver& cu, const IpcHandle& handle, const std::shared_ptr<void>& while_open) {
    std::unique_lock lock(mutex_);
    const auto found = entries_.find(handle);
    if (found == entries_.end()) return nullptr;
    const Entry entry = found->second;
    lock.unlock();
    const Storage owner = entry.owner ? entry.owner->lock() : nullptr;
    if (entry.owner && !owner) throw Error(Error::Kind::remote, "a peer has freed its memory");
    CUcontext current = nullptr;
    GPUCOLL_CU(cu, cuCtxGetCurrent, &current);
    const CUresult result =
        current != entry.context ? cu.cuCtxEnablePeerAccess(entry.context, 0) : CUDA_SUCCESS;
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) cu.check(result, "cuCtxEnablePeerAccess");
    return {std::make_shared<std::pair<Storage, std::shared_ptr<void>>>(owner, while_open),
            entry.base};
  }

 private:
  struct Entry {
    std::byte* base;
    uint64_t id;
    CUcontext context;
    std::optional<Storage::weak_type> owner;  ///< empty for the application's memory
  };

  std::mutex mutex_;
  std::map<std::byte*, Storage::weak_type> owners_;
  std::map<IpcHandle, Entry> entries_;
};

}  // namespace gpucoll
