// What gpucoll needs of UCX: a context with one worker. Calls on one must not overlap.
// Failures of set-up throw `Error`.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transports/ucx/wire.hpp"

namespace gpucoll {

class Worker {
 public:
  enum class Role {
    control,  ///< short messages from anyone, on any device. A thread can sleep until one comes
    data,     ///< tagged chunks
    data_over_tcp,
    keepalive,  ///< like `control`, over TCP. It neither waits to connect, nor probes its peers
  };

  struct Memory {
    std::byte* address;
    uint64_t bytes;
    bool on_gpu;
    std::shared_ptr<void> owner{};
  };

  /// A send or receive, which is given up if it is dropped. If UCX goes on with it, the worker
  /// keeps its memory's owner for good.
  struct Request {
    std::shared_ptr<void> handle;  ///< null if it has ended at once
    const char* failure = nullptr;
    const char* function = nullptr;  ///< that began it
  };

  /// Without UCX's own headers and messages.
  struct Traffic {
    uint64_t messages = 0;
    uint64_t bytes = 0;
    uint64_t receives = 0;
  };

  virtual ~Worker() = default;

  [[nodiscard]] virtual const Bytes& address() const = 0;
  virtual void progress() = 0;
  /// What it has sent. Any thread may ask.
  [[nodiscard]] virtual Traffic traffic() const = 0;

  /// Begins to connect. Peers go by a number of the caller's choice.
  virtual void connect(uint64_t peer, const Bytes& address) = 0;
  [[nodiscard]] virtual bool knows(uint64_t peer) const = 0;
  /// What UCX says of a connection that could not be made or has broken. Null if all is well.
  [[nodiscard]] virtual const char* failure(uint64_t peer) const = 0;

  // For `control`.
  virtual void tell(uint64_t peer, Bytes message) = 0;
  /// Whether a message is still waiting for its connection.
  virtual bool has_untold() = 0;
  virtual std::vector<Bytes> take_messages() = 0;
  /// A descriptor that becomes readable when `progress` has work. Empty if it has some now.
  virtual std::optional<int> arm() = 0;

  // For `data`. Chunks from one peer with one tag are received in the order in which they were
  // sent.
  /// Registers memory with the NICs for as long as the result lives.
  virtual std::shared_ptr<void> register_memory(const Memory& memory) = 0;
  /// With `handshake`, it does not complete before its receive is posted.
  virtual Request send(uint64_t peer, uint64_t tag, const Memory& chunk, bool handshake) = 0;
  virtual Request receive(uint64_t tag, const Memory& chunk) = 0;
  /// Until this is false, a chunk that was sent may not be overwritten, and one that is expected is
  /// not there.
  [[nodiscard]] virtual bool pending(const Request& request) const = 0;
  [[nodiscard]] virtual const char* failure(const Request& request) const = 0;

  /// Whether a device, such as "mlx5_0:1", is there and is left to it by UCX's settings.
  [[nodiscard]] virtual bool uses(const std::string& device) const = 0;
  [[nodiscard]] virtual bool has_rdma() const = 0;
  /// Whether a worker `with_cuda` can move device memory.
  [[nodiscard]] virtual bool has_cuda() const = 0;
  /// Whether a NIC can read and write GPU memory by itself: through a peer memory driver, or
  /// as a dma-buf if the GPU exports those.
  [[nodiscard]] virtual bool reaches_gpu(const std::string& nic, bool dmabuf) const = 0;
};

struct WorkerOptions {
  std::string devices{};  ///< in place of UCX_NET_DEVICES, unless it is empty
  int traffic_class = 0;  ///< in place of UCX_IB_TRAFFIC_CLASS, unless it is zero
  /// With its CUDA transports UCX allocates and frees device memory on any thread, even to send
  /// host memory. That waits for running kernels, so only a worker with device slots has them,
  /// and never one that a stream call needs.
  bool with_cuda = false;
};

/// Null in a build without UCX.
std::unique_ptr<Worker> make_worker(Worker::Role role, const WorkerOptions& options = {});

}  // namespace gpucoll
