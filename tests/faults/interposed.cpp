// Intercepts each UCX and system function that gpucoll calls and that can fail.

#include <dlfcn.h>

#include <cerrno>
#include <cstdint>

#include "tests/faults/injector.hpp"

namespace {

/// No header declares the functions here. All take up to six words, and return one.
using Word = intptr_t;
using Function = Word(Word, Word, Word, Word, Word, Word);

/// UCS_ERR_NO_MEMORY, as a status and as a pointer.
constexpr Word kUcxError = -4;

Function* find(const char* name, const char* library) {
  return reinterpret_cast<Function*>(
      dlsym(library != nullptr ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : RTLD_NEXT, name));
}

}  // namespace

#define INTERPOSE(name, library, error, result)                                     \
  extern "C" Word interposed_##name(Word, Word, Word, Word, Word, Word) asm(#name); \
  Word interposed_##name(Word a, Word b, Word c, Word d, Word e, Word f) {          \
    static Function* const real = find(#name, library);                             \
    if (!gpucoll::test::fails(#name)) return real(a, b, c, d, e, f);                \
    errno = (error);                                                                \
    return (result);                                                                \
  }
#define SYSTEM(name, error, result) INTERPOSE(name, nullptr, error, result)
#define UCX(name) INTERPOSE(name, "libucp.so.0", 0, kUcxError)

SYSTEM(eventfd, EMFILE, -1)
SYSTEM(mmap, ENOMEM, -1)
SYSTEM(open_memstream, ENOMEM, 0)
SYSTEM(ppoll, EINTR, -1)
SYSTEM(pthread_create, 0, EAGAIN)
SYSTEM(pthread_getattr_np, 0, ENOMEM)
SYSTEM(sched_getaffinity, EINVAL, -1)
SYSTEM(shmat, ENOMEM, -1)
SYSTEM(shmctl, EINVAL, -1)
SYSTEM(shmget, ENOSPC, -1)
SYSTEM(stat, EACCES, -1)
INTERPOSE(hwloc_topology_init, "libhwloc.so.15", ENOMEM, -1)
INTERPOSE(hwloc_topology_load, "libhwloc.so.15", EMFILE, -1)

UCX(ucp_am_send_nbx)
UCX(ucp_config_modify)
UCX(ucp_config_read)
UCX(ucp_ep_create)
UCX(ucp_init_version)
UCX(ucp_mem_map)
UCX(ucp_tag_recv_nbx)
UCX(ucp_tag_send_nbx)
UCX(ucp_tag_send_sync_nbx)
UCX(ucp_worker_arm)
UCX(ucp_worker_create)
UCX(ucp_worker_get_address)
UCX(ucp_worker_get_efd)
UCX(ucp_worker_set_am_recv_handler)
