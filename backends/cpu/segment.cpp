#include "backends/cpu/segment.hpp"

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "util/error.hpp"

namespace gpucoll {
namespace {

Storage own(void* address, int code) {
  if (reinterpret_cast<intptr_t>(address) == -1) throw failure_of("shmat", code);
  return {static_cast<std::byte*>(address), [](std::byte* owned) { shmdt(owned); }};
}

}  // namespace

Segment Segment::create(uint64_t bytes) {
  const int id = shmget(IPC_PRIVATE, bytes, IPC_CREAT | SHM_NORESERVE | S_IRUSR | S_IWUSR);
  if (id < 0) throw failure_of("shmget");
  void* address = shmat(id, nullptr, 0);
  const int code = errno;
  shmctl(id, IPC_RMID, nullptr);
  return {id, own(address, code)};
}

Segment Segment::attach(int id, uint64_t bytes) {
  shmid_ds status{};
  if (shmctl(id, IPC_STAT, &status) != 0) throw failure_of("shmctl");
  if (status.shm_perm.cuid != geteuid() || status.shm_segsz < bytes)
    throw failure_of("shmat", EACCES);
  void* address = shmat(id, nullptr, 0);
  return {id, own(address, errno), status.shm_cpid};
}

Storage map_private(uint64_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw failure_of("mmap");
  return {static_cast<std::byte*>(memory), [=](std::byte* owned) { munmap(owned, bytes); }};
}

IpcHandle Segment::handle_of(int id) {
  IpcHandle handle{};
  std::memcpy(handle.data(), &id, sizeof id);
  return handle;
}

int Segment::id_in(const IpcHandle& handle) {
  int id = 0;
  std::memcpy(&id, handle.data(), sizeof id);
  return id;
}

}  // namespace gpucoll
