#include "tests/support/memory.hpp"

#include <cstring>

#include "backends/cpu/guarded.hpp"
#include "tests/support/gpu.hpp"
#include "tests/support/probe.hpp"

namespace gpucoll::test {
namespace {

std::byte* reachable(const void* address) {
  return static_cast<std::byte*>(const_cast<void*>(address)) + guarded::locate(address).alias;
}

}  // namespace

bool on_gpu() { return settings().backend == GPUCOLL_BACKEND_CUDA; }

std::shared_ptr<void> allocate(size_t bytes, Memory kind) {
  bytes = std::max<size_t>(bytes, 1);
  if (kind == Memory::host) return std::make_shared<std::byte[]>(bytes);
#ifdef GPUCOLL_WITH_CUDA
  if (on_gpu()) return gpu::allocate(bytes, kind);
#endif
  if (kind == Memory::pinned) return std::make_shared<std::byte[]>(bytes);
  return {guarded::allocate(bytes, kind == Memory::device), guarded::release};
}

void copy_bytes(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
#ifdef GPUCOLL_WITH_CUDA
  if (on_gpu()) return gpu::copy(to, from, bytes);
#endif
  std::memcpy(reachable(to), reachable(from), bytes);
}

}  // namespace gpucoll::test
