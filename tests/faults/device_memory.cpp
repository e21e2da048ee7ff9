#include "tests/faults/device_memory.hpp"

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <map>
#include <mutex>

namespace gpucoll::test::device_memory {
namespace {

std::mutex mutex;
std::map<uintptr_t, Block> blocks;
uint64_t last_id = 0;
int accesses = 0;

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

// These go straight to the kernel, so that no fault is injected into the driver's own calls.
uintptr_t allocate(uint64_t bytes) {
  const auto segment =
      static_cast<int>(syscall(SYS_shmget, IPC_PRIVATE, bytes, IPC_CREAT | S_IRUSR | S_IWUSR));
  const uintptr_t base = map(segment, bytes, false);
  syscall(SYS_shmctl, segment, IPC_RMID, nullptr);
  return base;
}

uintptr_t map(int segment, uint64_t bytes, bool imported) {
  const intptr_t base = syscall(SYS_shmat, segment, nullptr, 0);
  if (base == -1) return 0;
  const std::lock_guard lock(mutex);
  protect(blocks[base] = {static_cast<uintptr_t>(base), bytes, ++last_id, segment, imported});
  return base;
}

/// The address range stays reserved, as it does with the real driver.
bool release(uintptr_t base) {
  const std::lock_guard lock(mutex);
  const auto node = blocks.extract(base);
  return node && syscall(SYS_mmap, base, node.mapped().bytes, PROT_NONE,
                         MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != -1;
}

std::optional<Block> find(uintptr_t address) {
  const std::lock_guard lock(mutex);
  const auto after = blocks.upper_bound(address);
  if (after == blocks.begin()) return std::nullopt;
  const Block& block = std::prev(after)->second;
  return address - block.base < block.bytes ? std::optional(block) : std::nullopt;
}

Access::Access() { count_access(1); }
Access::~Access() { count_access(-1); }

}  // namespace gpucoll::test::device_memory
