#include "backends/cuda/host_memory.hpp"

#include <link.h>
#include <pthread.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <span>
#include <sstream>

#include "kernels/program/base.hpp"

/// What sbrk(0) returns. UCX hooks that function, which makes it slow.
extern "C" void* __curbrk;  // NOLINT(bugprone-reserved-identifier)

namespace gpucoll {
namespace {

std::span<const std::byte> find_stack() {
  pthread_attr_t attributes;
  void* low = nullptr;
  size_t bytes = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  pthread_attr_getstack(&attributes, &low, &bytes);
  pthread_attr_destroy(&attributes);
  // An unlimited stack is reported as reaching down to the next mapping, where others may yet go.
  const std::span stack(static_cast<const std::byte*>(low), bytes);
  return stack.last(std::min<size_t>(bytes, 8 * kMiB));
}

/// The last writable segment of the main program, which holds its static variables.
std::span<const std::byte> find_static_data() {
  std::span<const std::byte> data;
  const auto read_program = [](dl_phdr_info* program, size_t /*size*/, void* result) {
    for (const ElfW(Phdr) & segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
      *static_cast<std::span<const std::byte>*>(result) = {
          reinterpret_cast<const std::byte*>(program->dlpi_addr + segment.p_vaddr),
          segment.p_memsz};
    }
    return 1;  // the main program is the first object
  };
  dl_iterate_phdr(read_program, &data);
  return data;
}

/// The heap need not follow the program's data: other mappings, CUDA's too, may lie between them.
uintptr_t find_heap() {
  // In /proc/self/stat it is field 47, and the program's name in brackets is field 2.
  constexpr int kFieldsAfterName = 45;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 1; field < kFieldsAfterName; ++field) fields >> skipped;
  uintptr_t start = 0;
  return fields >> start && start != 0 ? start : UINTPTR_MAX;
}

}  // namespace

bool is_plain_host_memory(const void* address) {
  static const uintptr_t heap = find_heap();
  static const std::span<const std::byte> data = find_static_data();
  thread_local const std::span<const std::byte> stack = find_stack();
  const auto at = reinterpret_cast<uintptr_t>(address);
  const auto lies_in = [=](std::span<const std::byte> area) {
    return at - reinterpret_cast<uintptr_t>(area.data()) < area.size();
  };
  return (at >= heap && at < reinterpret_cast<uintptr_t>(__curbrk)) || lies_in(stack) ||
         lies_in(data);
}

bool faults_on_host(const void* address) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{const_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT;
}

}  // namespace gpucoll
