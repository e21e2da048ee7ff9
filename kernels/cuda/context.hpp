// A CUDA context that the application may destroy at any time, and what gpucoll owns in it.
#pragma once

#include "kernels/cuda/driver.hpp"
#include "kernels/device.hpp"

namespace gpucoll {

/// A context, and a small allocation in it whose disappearance shows that the context has gone.
/// After cudaDeviceReset the handle may name a new context, in which nothing of ours may be freed.
class Context {
 public:
  Context(const Driver& driver, CUcontext handle) : driver(driver), handle_(handle) {
    const ContextScope scope = enter();
    GPUCOLL_CU(driver, cuMemAlloc, &ledger_, sizeof(Ledger));
    driver.check(ask_id(id_), "cuPointerGetAttributes");
  }

  ~Context() {
    release([&] { driver.cuMemFree(ledger_); });
  }

  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  [[nodiscard]] ContextScope enter() const { return {driver, handle_}; }

  [[nodiscard]] bool alive() const {
    uint64_t id = 0;
    switch (ask_id(id)) {
      case CUDA_SUCCESS: return id == id_;
      case CUDA_ERROR_DEINITIALIZED:
      case CUDA_ERROR_CONTEXT_IS_DESTROYED:
      case CUDA_ERROR_INVALID_CONTEXT:
      case CUDA_ERROR_INVALID_DEVICE:
      case CUDA_ERROR_INVALID_VALUE: return false;
      default: return true;  // the next call that needs it reports what is wrong
    }
  }

  [[nodiscard]] Ledger* ledger() const { return reinterpret_cast<Ledger*>(ledger_); }

  template <class Release>
  void release(Release release) const {
    if (!alive()) return;
    const ContextScope scope(driver, handle_, std::nothrow);
    release();
  }

  const Driver& driver;

 private:
  CUresult ask_id(uint64_t& id) const {
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    void* value = &id;
    return driver.cuPointerGetAttributes(1, &name, &value, ledger_);
  }

  CUcontext handle_;
  CUdeviceptr ledger_ = 0;
  uint64_t id_ = 0;
};

/// Owns a handle of a context, and releases it there unless the context has gone.
template <class T, class Release>
std::shared_ptr<T> own(const std::shared_ptr<const Context>& context, T* handle, Release release) {
  return {handle, [=](T* owned) { context->release([&] { release(context->driver, owned); }); }};
}

/// The context must be current.
inline std::shared_ptr<CUevent_st> make_event(const std::shared_ptr<const Context>& context) {
  CUevent event = nullptr;
  GPUCOLL_CU(context->driver, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  return own(context, event, [](const Driver& cu, CUevent owned) { cu.cuEventDestroy(owned); });
}

}  // namespace gpucoll
