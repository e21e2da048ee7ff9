// Shares the memory that CUDA's legacy IPC cannot: that of virtual memory management (VMM), and
// that of pools which can be exported.
//
// Such memory has *shareable handles*, one for each physical allocation or pool. Most are file
// descriptors, which do not fit in a control segment. So the owner publishes the address of a
// thread, and a peer fetches the handles from that thread when it maps the memory.
#pragma once

#include <atomic>

#include "backends/cuda/context.hpp"
#include "backends/fd_socket.hpp"

namespace gpucoll {

/// Implements `Backend::locate_exportable`.
Allocation find_exportable(uintptr_t begin, uintptr_t end);

/// Answers the peers' requests for handles. It keeps no handle, and so keeps no memory alive.
class HandleServer {
 public:
  explicit HandleServer(std::shared_ptr<const Context> context);
  ~HandleServer();

  /// `allocation` comes from `find_exportable`.
  [[nodiscard]] IpcHandle share(const Allocation& allocation) const;
  /// Returns whether a handle comes from `share`, and not from legacy IPC.
  static bool has_issued(const IpcHandle& handle);

 private:
  void answer_request() const;

  std::shared_ptr<const Context> context_;
  FdSocket socket_;
  IpcHandle address_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

/// Implements `Device::map` for a handle of a `HandleServer`. It waits for that server's answers.
Storage map_exported(const std::shared_ptr<const Context>& context, const IpcHandle& handle,
                     std::shared_ptr<void> while_open);

}  // namespace gpucoll
