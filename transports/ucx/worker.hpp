// gpucoll's interface to UCX: one UCP context with one worker. Calls on the same worker must not
// overlap. Failures during set-up throw `Error`.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transports/ucx/wire.hpp"

namespace gpucoll {

class Worker {
 public:
  enum class Role {
    control,  ///< active messages, on any device; a thread can sleep until one arrives
    data,     ///< tagged chunks
    data_over_tcp,
    keepalive,  ///< like `control`, with nonblocking TCP connects and no probes by UCX
  };

  struct Memory {
    std::byte* address;
    uint64_t bytes;
    bool on_gpu;
    std::shared_ptr<void> owner{};
  };

  /// A send or receive, which is abandoned when the request is destroyed. If UCX cannot cancel it,
  /// the worker keeps `Memory::owner` alive until the worker is destroyed.
  struct Request {
    std::shared_ptr<void> handle;  ///< null if the transfer ended immediately
    const char* failure = nullptr;
    const char* function = nullptr;  ///< the UCX function that started the transfer
  };

  /// These counts exclude UCX's own headers and messages.
  struct Traffic {
    uint64_t messages = 0;
    uint64_t bytes = 0;
    uint64_t receives = 0;
  };

  virtual ~Worker() = default;

  [[nodiscard]] virtual const Bytes& address() const = 0;
  virtual void progress() = 0;
  /// Any thread may call this.
  [[nodiscard]] virtual Traffic traffic() const = 0;

  /// Starts to connect. The caller chooses the number `peer`, which identifies the connection.
  virtual void connect(uint64_t peer, const Bytes& address) = 0;
  [[nodiscard]] virtual bool knows(uint64_t peer) const = 0;
  /// Returns UCX's error if a connection could not be made or has broken, and otherwise null.
  [[nodiscard]] virtual const char* failure(uint64_t peer) const = 0;

  // These functions are for the roles `control` and `keepalive`.
  virtual void send_message(uint64_t peer, Bytes message) = 0;
  virtual bool has_pending_messages() = 0;
  virtual std::vector<Bytes> take_messages() = 0;
  /// Returns a descriptor that becomes readable when `progress` has work, or nothing if it has now.
  virtual std::optional<int> arm() = 0;

  // These functions are for the data roles. Chunks with the same peer and tag arrive in order.
  /// Registers memory with the NICs for as long as the result lives.
  virtual std::shared_ptr<void> register_memory(const Memory& memory) = 0;
  /// A `sync` send does not complete before the matching receive is posted.
  virtual Request send(uint64_t peer, uint64_t tag, const Memory& chunk, bool sync) = 0;
  virtual Request receive(uint64_t tag, const Memory& chunk) = 0;
  /// While a request is pending, its chunk must be neither overwritten (send) nor read (receive).
  [[nodiscard]] virtual bool pending(const Request& request) const = 0;
  [[nodiscard]] virtual const char* failure(const Request& request) const = 0;

  /// Returns whether a device, such as "mlx5_0:1", exists and UCX's settings allow its use.
  [[nodiscard]] virtual bool uses(const std::string& device) const = 0;
  [[nodiscard]] virtual bool has_rdma() const = 0;
  /// Returns whether a worker created `with_cuda` can transfer device memory.
  [[nodiscard]] virtual bool has_cuda() const = 0;
  /// Returns whether a NIC can access GPU memory, through a peer memory driver or as a dma-buf.
  [[nodiscard]] virtual bool reaches_gpu(const std::string& nic, bool dmabuf) const = 0;
};

struct WorkerOptions {
  std::string devices{};  ///< overrides UCX_NET_DEVICES, unless it is empty
  int traffic_class = 0;  ///< overrides UCX_IB_TRAFFIC_CLASS, unless it is zero
  /// With its CUDA transports, UCX allocates and frees device memory even to send host memory, and
  /// that waits for running kernels. So only a worker with slots on the GPU enables them, and a
  /// worker for stream calls never does.
  bool with_cuda = false;
};

/// Returns null in a build without UCX.
std::unique_ptr<Worker> make_worker(Worker::Role role, const WorkerOptions& options = {});

}  // namespace gpucoll
