// The system calls here go straight to the kernel, so that no fault is injected into them.

#include "tests/simulated/device_memory.hpp"

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>

#include "kernels/program/base.hpp"

namespace gpucoll::simulated::device_memory {
namespace {

const uint64_t page_bytes = sysconf(_SC_PAGESIZE);

std::mutex mutex;
std::map<uintptr_t, Block> blocks;
uint64_t reserved_bytes[kMaxGpus];
uint64_t last_id = 0;
int accesses = 0;

intptr_t map_nothing(uintptr_t base, uint64_t bytes) noexcept {
  return syscall(SYS_mmap, base, bytes, PROT_NONE,
                 (base != 0 ? MAP_FIXED : 0) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void protect(const Block& block) {
  mprotect(reinterpret_cast<void*>(block.base), 1,
           accesses > 0 ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void count_access(int change) {
  const std::lock_guard lock(mutex);
  accesses += change;
  for (const auto& [base, block] : blocks) protect(block);
}

}  // namespace

const uintptr_t origin = map_nothing(0, uint64_t{kMaxGpus} << kRangeBits);

uintptr_t reserve(int gpu, uint64_t bytes, uint64_t alignment) {
  const std::lock_guard lock(mutex);
  const uintptr_t range = origin + (static_cast<uint64_t>(gpu) << kRangeBits);
  // A page stays empty after each block, so that an overrun faults.
  const uintptr_t base = round_up(range + reserved_bytes[gpu], std::max(alignment, page_bytes));
  reserved_bytes[gpu] = base - range + bytes + page_bytes;
  if (reserved_bytes[gpu] >> kRangeBits != 0) std::abort();
  return base;
}

uintptr_t allocate(int gpu, uint64_t bytes, Kind kind, unsigned handle_types) {
  const auto segment = static_cast<int>(
      syscall(SYS_shmget, IPC_PRIVATE, bytes, IPC_CREAT | SHM_NORESERVE | S_IRUSR | S_IWUSR));
  const uintptr_t base = map({0, bytes, 0, segment, gpu, kind, handle_types});
  syscall(SYS_shmctl, segment, IPC_RMID, nullptr);
  return base;
}

uintptr_t map(Block block, uintptr_t base) {
  block.base = base != 0 ? base : reserve(block.gpu, block.bytes);
  if (syscall(SYS_shmat, block.segment, block.base, SHM_REMAP) == -1) return 0;
  const std::lock_guard lock(mutex);
  block.id = ++last_id;
  protect(blocks[block.base] = block);
  return block.base;
}

/// The address range stays reserved, as it does with the real driver.
bool release(uintptr_t base) {
  const std::lock_guard lock(mutex);
  const auto node = blocks.extract(base);
  return node && map_nothing(base, node.mapped().bytes) != -1;
}

std::optional<Block> find(uintptr_t address) {
  const std::lock_guard lock(mutex);
  const auto after = blocks.upper_bound(address);
  if (after == blocks.begin()) return std::nullopt;
  const Block& block = std::prev(after)->second;
  return address - block.base < block.bytes ? std::optional(block) : std::nullopt;
}

/// Whole pages are zeroed by dropping them, since most of a link's memory is never used.
void fill(uintptr_t address, unsigned char value, uint64_t bytes) {
  const Access access;
  auto* begin = reinterpret_cast<std::byte*>(address);
  uint64_t dropped = value == 0 && address % page_bytes == 0 ? round_down(bytes, page_bytes) : 0;
  if (madvise(begin, dropped, MADV_REMOVE) != 0) dropped = 0;
  std::memset(begin + dropped, value, bytes - dropped);
}

Access::Access() { count_access(1); }
Access::~Access() { count_access(-1); }

}  // namespace gpucoll::simulated::device_memory
