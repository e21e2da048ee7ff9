// NCCL's functions that make, query and end communicators, and that manage memory.

#include "backends/cpu/guarded.hpp"
#include "backends/cuda/cuda.hpp"
#include "nccl/entry.hpp"

namespace gpucoll::nccl {
namespace {

/// Returns the context of a device, or else of the calling thread.
uintptr_t context_for(const Config& config, std::optional<int> device = std::nullopt) {
  return config.settings.backend == GPUCOLL_BACKEND_CUDA ? cuda_context(device) : guarded::kContext;
}

Communicator::FindPlace joining(const ncclUniqueId& id, int rank, int size, uintptr_t context,
                                const Config& config) {
  if (rank < 0 || rank >= size)
    throw Error(Error::Kind::argument, "there is no rank {} among {}", rank, size);
  return std::bind_front(Job::start, UniqueId::read(id), rank, size, context, config);
}

/// A blocking call that fails leaves no communicator.
ncclResult_t create(ncclComm_t& handle, const Config& config,
                    const Communicator::FindPlace& find_place, bool blocking) {
  const auto comm = std::make_shared<Communicator>(config, find_place);
  const ncclResult_t result = conclude(comm->setup(), blocking);
  handle = add_handle(comm);
  return result;
}

ncclResult_t init_rank(const char* function, ncclComm_t* comm, int size, const ncclUniqueId* id,
                       int rank, const ncclConfig_t* fields) {
  return enter(function, [&] {
    pointee(comm) = nullptr;
    const Config config(fields);
    return create(*comm, config, joining(pointee(id), rank, size, context_for(config), config),
                  config.blocking);
  });
}

Config config_of_child(const Communicator& parent, const ncclConfig_t* fields, bool shares) {
  Config config = fields != nullptr ? Config(fields) : parent.config();
  if (fields == nullptr && !shares) config.settings.share = Config(nullptr).settings.share;
  if (shares) config.settings.share = parent.can_share() ? 1 : 0;
  return config;
}

int device_of(const Communicator& comm) {
  return static_cast<int>(comm.stream_comm().resources().device_context().device().info().ordinal);
}

/// The memory of `ncclMemAlloc`.
struct Allocations {
  std::mutex mutex;
  std::unordered_map<void*, Storage> memory;
};

Allocations& allocations() {
  static auto* const all = new Allocations;  // A destructor would call CUDA at the exit.
  return *all;
}

Storage allocate_shareable(size_t bytes) {
  if (Config(nullptr).settings.backend == GPUCOLL_BACKEND_CUDA) return cuda_allocate(bytes);
  const std::shared_ptr<void> memory(guarded::allocate(bytes), guarded::release);
  return {memory, guarded::backing(memory.get())};
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return enter(__func__, [&] { pointee(id) = UniqueId::make(); });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return init_rank(__func__, comm, size, &id, rank, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return init_rank(__func__, comm, size, &id, rank, config);
}

/// Only the first meeting is at the id's server, and it is short. So one id is enough.
ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count,
                                      ncclUniqueId* ids, ncclConfig_t* config) {
  return init_rank(__func__, comm, size, id_count > 0 ? ids : nullptr, rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  return enter(__func__, [&] {
    if (size < 1) throw Error(Error::Kind::argument, "a communicator cannot have {} ranks", size);
    std::fill_n(&pointee(comms), size, nullptr);
    const Config config(nullptr);
    const ncclUniqueId id = UniqueId::make();
    std::vector<std::shared_ptr<Communicator>> ranks;
    try {
      for (int rank = 0; rank < size; ++rank) {
        const uintptr_t context = context_for(config, devices != nullptr ? devices[rank] : rank);
        ranks.push_back(
            std::make_shared<Communicator>(config, joining(id, rank, size, context, config)));
      }
      for (const auto& rank : ranks) rank->setup().get();
    } catch (const std::exception&) {
      for (const auto& rank : ranks) rank->abort();
      throw;
    }
    std::ranges::transform(ranks, comms, add_handle);
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  return enter(__func__, [&] {
    pointee(child) = nullptr;
    const std::shared_ptr parent = find_handle(comm);
    const bool blocking = parent->config().blocking;
    const Config own = config_of_child(*parent, config, parent->config().split_shares);
    const Communicator::FindPlace find_place = parent->split(color, key);
    return color == NCCL_SPLIT_NOCOLOR ? conclude(parent->last_task(), blocking)
                                       : create(*child, own, find_place, blocking);
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int excluded_count, ncclComm_t* child,
                            ncclConfig_t* config, int flags) {
  return enter(__func__, [&] {
    pointee(child) = nullptr;
    if (excluded_count < 1 || (flags & ~NCCL_SHRINK_ABORT) != 0)
      throw Error(Error::Kind::argument, "no rank is excluded, or a flag is unknown");
    const std::shared_ptr parent = find_handle(comm);
    const std::span ranks(&pointee(excluded), excluded_count);
    if (flags == NCCL_SHRINK_ABORT) parent->revoke();
    const Config own = config_of_child(*parent, config, parent->config().shrink_shares);
    return create(*child, own, parent->shrink(ranks), parent->config().blocking);
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return enter(__func__, [&] {
    if (comm == nullptr) return ncclSuccess;
    const std::shared_ptr found = find_handle(comm);
    return conclude(found->finalize(), found->config().blocking);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return enter(__func__, [&] {
    if (comm != nullptr) remove_handle(comm);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return enter(__func__, [&] {
    if (comm != nullptr) remove_handle(comm)->abort();
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
  return enter(__func__, [&] {
    if (flags != 0) throw Error(Error::Kind::argument, "a flag is unknown");
    const std::shared_ptr found = find_handle(comm);
    found->revoke();
    return conclude(found->last_task(), found->config().blocking);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return enter(__func__, [&] {
    ncclResult_t& state = pointee(error);
    const std::shared_ptr found = find_handle(comm);
    try {
      state = found->is_settled() ? ncclSuccess : ncclInProgress;
    } catch (const std::exception& cause) {
      state = report("a communicator has failed", cause);
    }
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  return enter(__func__, [&] { pointee(size) = find_handle(comm)->team()->size(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return enter(__func__, [&] { pointee(rank) = find_handle(comm)->team()->rank(); });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return enter(__func__, [&] { pointee(device) = device_of(*find_handle(comm)); });
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties) {
  return enter(__func__, [&] {
    constexpr size_t kHeader = offsetof(ncclCommProperties_t, rank);
    if (pointee(properties).magic != NCCL_API_MAGIC || properties->size < sizeof *properties)
      throw Error(Error::Kind::argument, "an ncclCommProperties_t must start as its initializer");
    const std::shared_ptr found = find_handle(comm);
    // The later fields say which parts of the device API there are.
    std::memset(reinterpret_cast<std::byte*>(properties) + kHeader, 0, properties->size - kHeader);
    properties->rank = found->team()->rank();
    properties->nRanks = found->team()->size();
    properties->cudaDev = device_of(*found);
    properties->nvmlDev = -1;
  });
}

ncclResult_t ncclMemAlloc(void** memory, size_t bytes) {
  return enter(__func__, [&] {
    pointee(memory) = nullptr;
    if (bytes == 0) return;
    const Storage storage = allocate_shareable(bytes);
    const std::lock_guard lock(allocations().mutex);
    allocations().memory[*memory = storage.get()] = storage;
  });
}

ncclResult_t ncclMemFree(void* memory) {
  return enter(__func__, [&] {
    std::unique_lock lock(allocations().mutex);
    const auto freed = allocations().memory.extract(memory);
    lock.unlock();  // Freeing waits for running kernels.
    if (!freed && memory != nullptr)
      throw Error(Error::Kind::argument, "the memory is not from ncclMemAlloc");
  });
}

/// A rank registers a buffer without telling its peers, so no kernel can rely on it.
ncclResult_t ncclCommRegister(ncclComm_t comm, void* base, size_t bytes, void** handle) {
  return enter(__func__, [&] {
    void*& result = pointee(handle);
    result = find_handle(comm)->add_window(base, bytes, false);
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  return enter(__func__, [&] {
    if (handle != nullptr) find_handle(comm)->remove_window(static_cast<ncclWindow_t>(handle));
  });
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* base, size_t bytes, ncclWindow_t* window,
                                    int flags) {
  return enter(__func__, [&] {
    ncclWindow_t& result = pointee(window);
    const std::shared_ptr found = find_handle(comm);
    const bool symmetric = (flags & NCCL_WIN_COLL_SYMMETRIC) != 0;
    result = found->add_window(base, bytes, symmetric);
    return symmetric ? conclude(found->last_task(), found->config().blocking) : ncclSuccess;
  });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  return enter(__func__, [&] {
    if (window != nullptr) find_handle(comm)->remove_window(window);
  });
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void** base) {
  return enter(__func__, [&] { pointee(base) = find_handle(comm)->base_of(window); });
}

}  // extern "C"
}  // namespace gpucoll::nccl
