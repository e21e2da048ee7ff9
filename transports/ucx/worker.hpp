// What gpucoll needs of UCX: a context with one worker. Calls on one must not overlap.
// Failures throw `Error`.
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
  };

  struct Memory {
    std::byte* address;
    uint64_t bytes;
    bool on_gpu;
  };

  /// A send or receive, which is given up if it is dropped. Null if it has completed at once.
  using Request = std::shared_ptr<void>;

  virtual ~Worker() = default;

  [[nodiscard]] virtual const Bytes& address() const = 0;
  virtual void progress() = 0;

  /// Begins to connect. Peers go by a number of the caller's choice.
  virtual void connect(uint64_t peer, const Bytes& address) = 0;
  [[nodiscard]] virtual bool knows(uint64_t peer) const = 0;
  /// What UCX says of a connection that could not be made or has broken. Null if all is well.
  [[nodiscard]] virtual const char* failure(uint64_t peer) const = 0;

  // For `control`.
  virtual void tell(uint64_t peer, Bytes message) = 0;
  virtual std::vector<Bytes> take_messages() = 0;
  /// A descriptor that becomes readable when `progress` has work. Empty if it has some now.
  virtual std::optional<int> arm() = 0;

  // For `data`. Chunks from one peer with one tag are received in the order in which they were
  // sent.
  /// Registers memory with the NICs for as long as the result lives.
  virtual std::shared_ptr<void> enrol(const Memory& memory) = 0;
  virtual Request send(uint64_t peer, uint64_t tag, const Memory& chunk) = 0;
  virtual Request receive(uint64_t tag, const Memory& chunk) = 0;
  /// Whether a chunk that was sent may be overwritten, or one that was expected is there.
  virtual bool completed(const Request& request) = 0;

  /// Whether a device, such as "mlx5_0:1", is there and is left to it by UCX's settings.
  [[nodiscard]] virtual bool uses(const std::string& device) const = 0;
  [[nodiscard]] virtual bool has_cuda() const = 0;
  /// Whether a NIC can read and write GPU memory by itself.
  [[nodiscard]] virtual bool reaches_gpu(const std::string& nic) const = 0;
};

/// `devices` replaces UCX_NET_DEVICES unless it is empty. Null in a build without UCX.
std::unique_ptr<Worker> make_worker(Worker::Role role, const std::string& devices);

}  // namespace gpucoll
