#include "tests/faults/injector.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <span>

#include "util/error.hpp"
#include "util/hash.hpp"

namespace gpucoll::test {
namespace {

/// Limits the faults for one call site, since a polling loop makes any number of calls.
constexpr int kMaxRepeats = 16;

struct Frame {
  std::string_view library;
  uintptr_t offset;
};

Frame frame_at(void* address) {
  Dl_info found{};
  if (dladdr(address, &found) == 0) return {};
  return {basename(found.dli_fname), static_cast<uintptr_t>(static_cast<char*>(address) -
                                                            static_cast<char*>(found.dli_fbase))};
}

/// A hash of the call stack. It is zero unless libgpucoll makes the call, directly or via
/// libstdc++.
uint64_t hash_stack() {
  std::array<void*, 64> addresses{};
  static const int limit = std::stoi(std::getenv("GPUCOLL_FRAMES"));
  uint64_t stack = 0;
  int frames = 0;
  for (void* address : std::span(addresses).first(backtrace(addresses.data(), addresses.size()))) {
    const Frame frame = frame_at(address);
    if (frame.library.starts_with("libgpucoll")) {
      stack = mix(stack, frame.offset);
      if (++frames == limit) break;
    } else if (!frame.library.starts_with("libcuda") && !frame.library.starts_with("libstdc++")) {
      break;
    }
  }
  return stack;
}

}  // namespace

bool fails(const char* function) {
  static const char* const list = std::getenv("GPUCOLL_CALLS");
  static const char* const victims = std::getenv("GPUCOLL_FAIL");
  if (list == nullptr && (victims == nullptr || !std::string_view(victims).starts_with(function)))
    return false;
  const uint64_t stack = hash_stack();
  if (stack == 0) return false;

  // Never destroyed, since threads may outlive static objects.
  static auto& repeats = *new std::map<uint64_t, int>;
  static std::string_view exhausted;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (function == exhausted) return true;
  const int repeat = ++repeats[stack];
  if (repeat > kMaxRepeats) return false;
  const std::string call = fmt::format("{} {} {}", function, stack, repeat);
  if (list != nullptr) std::ofstream(list, std::ios::app) << call << '\n';
  if (victims == nullptr || std::strstr(victims, (call + ';').c_str()) == nullptr) return false;
  fmt::print(stderr, "a fault is injected: {}\n", call);
  if (std::getenv("GPUCOLL_FAIL_LASTS") != nullptr) exhausted = function;
  return true;
}

}  // namespace gpucoll::test
