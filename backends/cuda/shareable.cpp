#include "backends/cuda/shareable.hpp"

#include <bit>

#include "util/hash.hpp"
#include "util/thread.hpp"

#define GPUCOLL_SHARING_FUNCTIONS(X)    \
  X(cuMemAddressFree)                   \
  X(cuMemAddressReserve)                \
  X(cuMemExportToShareableHandle)       \
  X(cuMemImportFromShareableHandle)     \
  X(cuMemMap)                           \
  X(cuMemPoolDestroy)                   \
  X(cuMemPoolExportPointer)             \
  X(cuMemPoolExportToShareableHandle)   \
  X(cuMemPoolImportFromShareableHandle) \
  X(cuMemPoolImportPointer)             \
  X(cuMemPoolSetAccess)                 \
  X(cuMemRelease)                       \
  X(cuMemRetainAllocationHandle)        \
  X(cuMemSetAccess)                     \
  X(cuMemUnmap)

namespace gpucoll {
namespace {

struct SharingDriver : Driver {
  GPUCOLL_SHARING_FUNCTIONS(GPUCOLL_DECLARE)
};

/// Empty if the driver lacks a function. No memory then counts as exportable.
const std::optional<SharingDriver>& sharing_driver() {
  static const auto loaded = []() -> std::optional<SharingDriver> {
    SharingDriver driver{*Driver::load()};
    GPUCOLL_SHARING_FUNCTIONS(GPUCOLL_RESOLVE)
    return driver;
  }();
  return loaded;
}

constexpr unsigned kFileHandle = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
/// The headers before CUDA 12.3 lack this type. PyTorch prefers it on machines with IMEX.
constexpr unsigned kFabricHandle = 8;

/// The server may have to wait for another thread's driver call, such as a cudaFree.
constexpr std::chrono::seconds kHandleTimeout(10);

/// One mapping of a physical allocation, or one allocation from a pool.
struct PhysicalPart {
  uint64_t id = 0;
  uintptr_t base = 0;
  uint64_t bytes = 0;
  uint64_t handle_types = 0;
  CUmemoryPool pool = nullptr;
  uint32_t block_bytes = 0;
};

/// The result is empty unless the address lies in device memory that can be exported.
std::optional<PhysicalPart> part_at(const SharingDriver& cu, uintptr_t address) {
  PhysicalPart part;
  unsigned type = 0;
  uintptr_t mapping = 0;
  uint64_t mapping_bytes = 0;
  std::array names = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE,          CU_POINTER_ATTRIBUTE_BUFFER_ID,
      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,     CU_POINTER_ATTRIBUTE_RANGE_SIZE,
      CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
      CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,    CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
  std::array<void*, names.size()> values = {&type,       &part.id,           &part.base,
                                            &part.bytes, &part.handle_types, &part.pool,
                                            &mapping,    &mapping_bytes};
  if (cu.cuPointerGetAttributes(names.size(), names.data(), values.data(), address) !=
          CUDA_SUCCESS ||
      type != CU_MEMORYTYPE_DEVICE || (part.handle_types & (kFileHandle | kFabricHandle)) == 0 ||
      address - mapping >= mapping_bytes)
    return std::nullopt;
  if (part.pool != nullptr) {
    part.block_bytes = mapping_bytes;
  } else {
    // The range of VMM memory is the whole reservation, but each cuMemMap in it has a new id.
    part.base = mapping;
    part.bytes = mapping_bytes;
  }
  return part;
}

/// Adds a part to the id of a series of parts. The top bit sets it apart from CUDA's own ids.
uint64_t extend_id(uint64_t id, const PhysicalPart& part) {
  return mix(id + part.base, part.id) | uint64_t{1} << 63;
}

/// What `HandleServer::share` puts in an `IpcHandle`.
struct ServedMemory {
  static constexpr uint64_t kMagic = 0x6c6c'6f63'7570'67a5;

  uint64_t server = 0;
  uint64_t magic = 0;
  uint64_t id = 0;
  uintptr_t base = 0;
  uint64_t bytes = 0;
  std::array<uint64_t, 3> unused{};
};

/// The answer to a request, which is an address. A file descriptor travels beside it.
struct PartHandle {
  PhysicalPart part;
  std::array<std::byte, 64> fabric_handle;
  CUmemPoolPtrExportData place_in_pool;
  std::array<char, 128> error;

  [[nodiscard]] bool is_file() const { return (part.handle_types & kFileHandle) != 0; }
  [[nodiscard]] CUmemAllocationHandleType type() const {
    return static_cast<CUmemAllocationHandleType>(is_file() ? kFileHandle : kFabricHandle);
  }
};

Descriptor export_part(uintptr_t address, PartHandle& handle) {
  const SharingDriver& cu = sharing_driver().value();
  const std::optional part = part_at(cu, address);
  if (!part) throw Error(Error::Kind::device, "the memory has been freed");
  handle.part = *part;
  int file = -1;
  void* exported = handle.is_file() ? static_cast<void*>(&file) : &handle.fabric_handle;
  if (part->pool != nullptr) {
    // The driver exports a pointer only after its pool.
    GPUCOLL_CU(cu, cuMemPoolExportToShareableHandle, exported, part->pool, handle.type(), 0);
    Descriptor descriptor(file);
    GPUCOLL_CU(cu, cuMemPoolExportPointer, &handle.place_in_pool, part->base);
    return descriptor;
  }
  CUmemGenericAllocationHandle memory = 0;
  GPUCOLL_CU(cu, cuMemRetainAllocationHandle, &memory, reinterpret_cast<void*>(part->base));
  const CUresult result = cu.cuMemExportToShareableHandle(exported, memory, handle.type(), 0);
  cu.cuMemRelease(memory);
  cu.check(result, "cuMemExportToShareableHandle");
  return Descriptor(file);
}

/// Maps a peer's parts one after the other, and lists the calls that undo that.
class PartMapper {
 public:
  PartMapper(const Context& context, const ServedMemory& memory,
             std::vector<Context::Release>& undo)
      : cu_(sharing_driver().value()),
        memory_(memory),
        access_{{CU_MEM_LOCATION_TYPE_DEVICE, context.device()},
                CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
        undo_(undo) {}

  CUdeviceptr map_all() {
    const FdSocket socket(kHandleTimeout);
    const auto server = std::bit_cast<IpcHandle>(ServedMemory{.server = memory_.server});
    uint64_t id = 0;
    for (uint64_t offset = 0; offset < memory_.bytes;) {
      const uintptr_t address = memory_.base + offset;
      socket.send(server, Descriptor(-1), std::as_bytes(std::span(&address, 1)));
      PartHandle handle{};
      const Descriptor file = socket.receive(server, std::as_writable_bytes(std::span(&handle, 1)));
      if (handle.error[0] != '\0') throw Error(Error::Kind::device, handle.error.data());
      void* imported =
          handle.is_file() ? reinterpret_cast<void*>(intptr_t{file.get()}) : &handle.fabric_handle;
      handle.part.pool != nullptr ? map_from_pool(handle, imported)
                                  : map_physical(handle, imported, offset);
      id = extend_id(id, handle.part);
      offset += handle.part.bytes;
    }
    if (id != memory_.id) throw Error(Error::Kind::device, "the memory has been freed");
    return view_;
  }

 private:
  void map_from_pool(PartHandle& handle, void* imported) {
    CUmemoryPool pool = nullptr;
    GPUCOLL_CU(cu_, cuMemPoolImportFromShareableHandle, &pool, imported, handle.type(), 0);
    undo_.emplace_back([&cu = cu_, pool] { cu.cuMemPoolDestroy(pool); });
    GPUCOLL_CU(cu_, cuMemPoolSetAccess, pool, &access_, 1);
    GPUCOLL_CU(cu_, cuMemPoolImportPointer, &view_, pool, &handle.place_in_pool);
    undo_.emplace_back([&cu = cu_, view = view_] { cu.cuMemFree(view); });
  }

  void map_physical(const PartHandle& handle, void* imported, uint64_t offset) {
    if (offset == 0) {
      GPUCOLL_CU(cu_, cuMemAddressReserve, &view_, memory_.bytes, 0, 0, 0);
      undo_.emplace_back(
          [&cu = cu_, view = view_, bytes = memory_.bytes] { cu.cuMemAddressFree(view, bytes); });
    }
    const CUdeviceptr place = view_ + offset;
    const uint64_t bytes = handle.part.bytes;
    CUmemGenericAllocationHandle memory = 0;
    GPUCOLL_CU(cu_, cuMemImportFromShareableHandle, &memory, imported, handle.type());
    const CUresult result = cu_.cuMemMap(place, bytes, 0, memory, 0);
    cu_.cuMemRelease(memory);  // The mapping has a reference of its own.
    cu_.check(result, "cuMemMap");
    undo_.emplace_back([&cu = cu_, place, bytes] { cu.cuMemUnmap(place, bytes); });
    if (offset + bytes == memory_.bytes)
      GPUCOLL_CU(cu_, cuMemSetAccess, view_, memory_.bytes, &access_, 1);
  }

  const SharingDriver& cu_;
  const ServedMemory memory_;
  const CUmemAccessDesc access_;
  std::vector<Context::Release>& undo_;
  CUdeviceptr view_ = 0;
};

}  // namespace

Allocation find_exportable(uintptr_t begin, uintptr_t end) {
  const std::optional<SharingDriver>& cu = sharing_driver();
  if (!cu) return {};
  Allocation all{.shareable = true, .has_shareable_handles = true};
  for (uintptr_t next = begin; next < end; next = all.base + all.bytes) {
    const std::optional part = part_at(*cu, next);
    // A peer cannot choose where a pool's allocations appear, so it cannot keep two adjacent.
    if (!part || (part->pool != nullptr && (next != begin || part->base + part->bytes < end)))
      return {};
    if (next == begin) all.base = part->base;
    all.id = extend_id(all.id, *part);
    all.bytes += part->bytes;
    all.block_bytes = part->block_bytes;
  }
  return all;
}

HandleServer::HandleServer(std::shared_ptr<const Context> context)
    : context_(std::move(context)),
      socket_(kHandleTimeout),
      address_(socket_.address()),
      thread_(start_thread("gpucoll export", [this] {
        while (!stopping_) answer_request();
      })) {}

HandleServer::~HandleServer() {
  stopping_ = true;
  try {
    constexpr uintptr_t kNowhere = 0;
    socket_.send(address_, Descriptor(-1), std::as_bytes(std::span(&kNowhere, 1)));
  } catch (const Error&) {
    // The thread then wakes at its timeout.
  }
  thread_.join();
}

void HandleServer::answer_request() const try {
  uintptr_t address = 0;
  const IpcHandle peer = socket_.receive_any(std::as_writable_bytes(std::span(&address, 1))).sender;
  if (stopping_) return;
  PartHandle handle{};
  const std::span answer = std::as_bytes(std::span(&handle, 1));
  try {
    const ContextScope scope = context_->enter();
    socket_.send(peer, export_part(address, handle), answer);
  } catch (const Error& error) {
    std::string_view(error.what()).copy(handle.error.data(), handle.error.size() - 1);
    socket_.send(peer, Descriptor(-1), answer);
  }
} catch (const Error&) {
  // Either no request has come in time, or the peer has gone.
}

IpcHandle HandleServer::share(const Allocation& allocation) const {
  return std::bit_cast<IpcHandle>(ServedMemory{std::bit_cast<ServedMemory>(address_).server,
                                               ServedMemory::kMagic, allocation.id, allocation.base,
                                               allocation.bytes});
}

bool HandleServer::has_issued(const IpcHandle& handle) {
  return std::bit_cast<ServedMemory>(handle).magic == ServedMemory::kMagic;
}

Storage map_exported(const std::shared_ptr<const Context>& context, const IpcHandle& handle,
                     std::shared_ptr<void> while_open) {
  if (!sharing_driver()) throw Error(Error::Kind::device, "the driver cannot import memory");
  const auto undo = std::make_shared<std::vector<Context::Release>>();
  // The owner comes first, so that a failure below undoes the steps before it.
  const std::shared_ptr owner = own_until_idle(
      context, undo.get(),
      [undo](const Driver& /*cu*/, const void* /*owned*/) {
        for (; !undo->empty(); undo->pop_back()) undo->back()();
      },
      std::move(while_open));
  const CUdeviceptr view =
      PartMapper(*context, std::bit_cast<ServedMemory>(handle), *undo).map_all();
  return {owner,
          reinterpret_cast<std::byte*>(view)};  // NOLINT(*-automatic-move): braces never move
}

}  // namespace gpucoll
