// A CUDA context that the application may destroy at any time, and what gpucoll owns in it.
#pragma once

#include <mutex>

#include "backends/cuda/driver.hpp"
#include "backends/device.hpp"

namespace gpucoll {

/// A context, and a small allocation in it whose disappearance shows that the context has gone.
/// After cudaDeviceReset the handle may name a new context, in which nothing of ours may be freed.
///
/// cuIpcCloseMemHandle, cuMemFreeHost, cuMemHostUnregister and cuModuleUnload wait for every kernel
/// in the context, and meanwhile block the launches of all threads. So they are postponed until the
/// context is idle. Any thread may use this class.
class Context {
 public:
  using Release = std::function<void()>;

  Context(const Driver& driver, CUcontext handle);

  [[nodiscard]] ContextScope enter() const { return {driver, handle_}; }
  /// Enters the context for work on the application's streams. A thread that is in a green context
  /// of this GPU stays in it, since stream 0 means another stream there.
  [[nodiscard]] ContextScope enter_as_caller() const;
  [[nodiscard]] bool caller_is_green() const;

  [[nodiscard]] bool alive() const;
  [[nodiscard]] CUcontext handle() const { return handle_; }
  [[nodiscard]] CUdevice device() const { return device_; }
  [[nodiscard]] int attribute(CUdevice_attribute name) const;

  /// Runs `work` in the context, unless that has gone.
  template <class Work>
  void if_alive(const Work& work) const {
    if (!alive()) return;
    const ContextScope scope(driver, handle_, std::nothrow);
    work();
  }

  void postpone(Release release) const;
  [[nodiscard]] bool has_postponed() const;
  /// Runs the postponed releases for as long as `idle` says that no kernel is running.
  void release_postponed(const std::function<bool()>& idle) const;
  /// Leaves the memory of the postponed releases to the driver, which frees it with the context.
  void abandon_postponed() const;

  const Driver& driver;

 private:
  CUresult ask_id(uint64_t& id) const;

  CUcontext handle_;
  CUdevice device_ = 0;
  /// Pinned, so that a full GPU has room for it. It is freed with the context.
  void* sentinel_ = nullptr;
  uint64_t id_ = 0;
  mutable std::mutex mutex_;
  mutable std::vector<Release> postponed_;
};

/// Owns a handle of a context, and releases it there unless the context has gone.
template <class T, class Release>
std::shared_ptr<T> own(const std::shared_ptr<const Context>& context, T* handle, Release release) {
  return {handle, [=](T* owned) { context->if_alive([&] { release(context->driver, owned); }); }};
}

/// Like `own`, for a release that must be postponed. `kept` lives until the release has happened.
template <class T, class Release>
std::shared_ptr<T> own_until_idle(const std::shared_ptr<const Context>& context, T* handle,
                                  Release release, std::shared_ptr<void> kept = nullptr) {
  return {handle, [=, release = std::move(release), kept = std::move(kept)](T* owned) mutable {
            context->postpone([&driver = context->driver, release, owned, kept = std::move(kept)] {
              release(driver, owned);
            });
          }};
}

using StreamHandle = std::shared_ptr<CUstream_st>;
using EventHandle = std::shared_ptr<CUevent_st>;

/// CUDA clamps a priority to the device's range.
enum class Priority : int { normal = 0, highest = -1000 };

StreamHandle make_stream(const std::shared_ptr<const Context>& context, unsigned flags,
                         Priority priority = Priority::highest);
EventHandle make_event(const std::shared_ptr<const Context>& context);

}  // namespace gpucoll
