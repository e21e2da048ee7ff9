#include "transports/ucx/library.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "backends/cpu/segment.hpp"
#include "util/error.hpp"

namespace gpucoll {
namespace {

std::mutex hooks_mutex;

/// As it is loaded, UCX patches the C library's memory functions and takes over several signals,
/// unless its environment says otherwise. A variable that the user has set stays as it is.
void* load_quietly() {
  constexpr const char* kEvents = "UCX_MEM_EVENTS";
  const bool is_first_user = dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD) == nullptr;
  std::vector<const char*> added;
  for (const auto& [name, value] : {std::pair{kEvents, "n"}, std::pair{"UCX_HANDLE_ERRORS", "none"},
                                    std::pair{"UCX_DEBUG_SIGNO", "0"}}) {
    if (is_first_user && std::getenv(name) == nullptr && setenv(name, value, 0) == 0)
      added.push_back(name);
  }
  // The library is never closed, since UCX does not survive being unloaded.
  void* library = dlopen("libucp.so.0", RTLD_NOW | RTLD_LOCAL);
  const std::string failure = library == nullptr ? dlerror() : "";
  for (const char* name : added) unsetenv(name);
  if (library == nullptr) throw Error(Error::Kind::system, failure);

  // Registration caches need memory events. So may a later user of UCX, which then gets the hooks.
  if (!added.empty() && added.front() == std::string_view(kEvents))
    static_cast<ucm_global_config_t*>(dlsym(library, "ucm_global_opts"))->enable_events = 1;
  return library;
}

/// As for a linked library, a definition in the global scope comes first. Profilers rely on that.
void* find_function(void* library, const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  if (function == nullptr) function = dlsym(library, name);
  if (function == nullptr) throw Error(Error::Kind::system, "this UCX lacks {}", name);
  return function;
}

Ucx open_ucx() {
  void* library = load_quietly();
  Ucx table;
#define GPUCOLL_UCX_FIND(name) \
  table.name = reinterpret_cast<decltype(table.name)>(find_function(library, #name));
  GPUCOLL_UCX_FUNCTIONS(GPUCOLL_UCX_FIND)
#undef GPUCOLL_UCX_FIND
  return table;
}

/// UCX sees munmap if another user has installed UCX's hooks, or forwards Open MPI's events.
bool ucx_sees_munmap() {
  std::atomic<bool> seen = false;
  const ucm_event_callback_t listen = [](ucm_event_type_t, ucm_event_t*, void* flag) {
    *static_cast<std::atomic<bool>*>(flag) = true;
  };
  Storage page = map_private(1);
  if (ucx().ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED | UCM_EVENT_FLAG_NO_INSTALL, 0, listen,
                                  &seen) != UCS_OK)
    return false;
  page.reset();
  ucx().ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, listen, &seen);
  return seen;
}

}  // namespace

const Ucx& ucx() {
  static const Ucx table = open_ucx();
  return table;
}

bool ucx_is_at_least(unsigned wanted) {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucx().ucp_get_version(&major, &minor, &release);
  return major > 1 || minor >= wanted;
}

void check_ucx(ucs_status_t status, const char* function) {
  if (status != UCS_OK)
    throw Error(Error::Kind::system, "{} failed: {}", function, ucx().ucs_status_string(status));
}

WithoutMemoryHooks::WithoutMemoryHooks()
    : ucx_(ucx()), lock_(hooks_mutex), needed_(!ucx_sees_munmap()) {
  if (needed_) ucx_.ucm_set_external_event(UCM_EVENT_VM_UNMAPPED);
}

WithoutMemoryHooks::~WithoutMemoryHooks() {
  if (needed_) ucx_.ucm_unset_external_event(UCM_EVENT_VM_UNMAPPED);
}

}  // namespace gpucoll
