#include "util/trace.hpp"

#ifdef GPUCOLL_WITH_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace gpucoll {

#ifdef GPUCOLL_WITH_NVTX

namespace {

/// Returns null unless a profiler is attached.
nvtxDomainHandle_t domain() {
  static auto* const handle = nvtxDomainCreateA("gpucoll");
  return handle;
}

}  // namespace

bool Trace::wanted() { return domain() != nullptr; }

void Trace::push(const std::string& message) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = sizeof attributes;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = message.c_str();
  nvtxDomainRangePushEx(domain(), &attributes);
}

void Trace::pop() { nvtxDomainRangePop(domain()); }

#else

bool Trace::wanted() { return false; }
void Trace::push(const std::string& /*message*/) {}
void Trace::pop() {}

#endif

}  // namespace gpucoll
