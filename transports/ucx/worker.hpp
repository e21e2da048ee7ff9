// gpucoll's interface to UCX: one UCP context with one worker. Calls on the same worker must not
// overlap. Failures during set-up throw `Error`.
#pragma once

#include <functional>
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
    data,     ///< chunks, by RDMA if a device has it
    data_over_tcp,
    stand_in,   ///< like `data` with RDMA, but within a host: see coll_gpucoll_virtual_nic
    keepalive,  ///< like `control`, with nonblocking TCP connects and no probes by UCX
  };

  /// Two data workers can reach each other only if they have the same medium.
  enum class Medium : uint8_t { tcp, rdma, stand_in };

  /// What a data worker's connections can do.
  struct Abilities {
    Medium medium = Medium::tcp;
    bool zero_copy = false;  ///< a NIC can move a large chunk without any copy
    bool puts = false;
    bool reports_failures = true;  ///< otherwise UCX ends the process when a transfer fails
  };

  struct Memory {
    std::byte* address = nullptr;
    uint64_t bytes = 0;
    bool on_gpu = false;
    std::shared_ptr<void> owner{};
    void* registration = nullptr;  ///< a `Registration::handle` of the same worker, if any
  };

  /// Memory stays alive and registered for as long as this does.
  struct Registration {
    void* handle = nullptr;
    Bytes key{};  ///< for a peer's `import_key`, if the worker puts
  };

  struct RemoteAddress {
    uint64_t address;
    void* key;
  };

  /// A transfer, which is abandoned when the request is destroyed. If UCX cannot cancel it,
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
    uint64_t puts = 0;  ///< their data counts in `bytes` too
    uint64_t registrations = 0;

    Traffic& operator+=(const Traffic& other) {
      return *this = {messages + other.messages, bytes + other.bytes, receives + other.receives,
                      puts + other.puts, registrations + other.registrations};
    }
  };

  virtual ~Worker() = default;

  [[nodiscard]] virtual const Bytes& address() const = 0;
  virtual void progress() = 0;
  /// Any thread may call this.
  [[nodiscard]] virtual Traffic traffic() const = 0;

  /// Starts to connect. The caller chooses the number `peer`, which identifies the connection.
  /// `reports_failures` is the other worker's ability.
  virtual void connect(uint64_t peer, const Bytes& address, bool reports_failures) = 0;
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
  [[nodiscard]] virtual Abilities abilities() const { return {}; }
  virtual std::shared_ptr<Registration> register_memory(const Memory& memory) = 0;
  /// A `sync` send does not complete before the matching receive is posted.
  virtual Request send(uint64_t peer, uint64_t tag, const Memory& chunk, bool sync) = 0;
  virtual Request receive(uint64_t tag, const Memory& chunk) = 0;
  /// While a request is pending, its chunk must be neither overwritten (send) nor read (receive).
  [[nodiscard]] virtual bool pending(const Request& request) const = 0;
  [[nodiscard]] virtual const char* failure(const Request& request) const = 0;

  // Only a worker that puts has these functions.
  /// The result lives as long as the worker. `id` tells one peer's keys apart.
  virtual void* import_key(uint64_t /*peer*/, uint64_t /*id*/, const Bytes& /*key*/) {
    lacks_puts();
  }
  virtual Request put(uint64_t /*peer*/, const Memory& /*from*/, RemoteAddress /*to*/) {
    lacks_puts();
  }
  virtual Request get(uint64_t /*peer*/, const Memory& /*to*/, RemoteAddress /*from*/) {
    lacks_puts();
  }
  /// Once both a put and a later flush are complete, the data is in the peer's memory.
  virtual Request flush(uint64_t /*peer*/) { lacks_puts(); }
  /// Keeps memory that a peer may still write to, for as long as the worker lives.
  virtual void keep(const std::shared_ptr<void>& /*owner*/) {}

  /// Returns whether a device, such as "mlx5_0:1", exists and UCX's settings allow its use.
  [[nodiscard]] virtual bool uses(const std::string& device) const = 0;
  [[nodiscard]] virtual bool has_rdma() const = 0;
  /// Returns whether UCX has SRD, the transport that gives EFA its speed.
  [[nodiscard]] virtual bool has_srd() const { return false; }
  /// Returns whether a worker created `with_cuda` can transfer device memory.
  [[nodiscard]] virtual bool has_cuda() const = 0;
  /// Returns whether a NIC can access GPU memory, through a peer memory driver or as a dma-buf.
  [[nodiscard]] virtual bool reaches_gpu(const std::string& nic, bool dmabuf) const = 0;

 private:
  [[noreturn]] static void lacks_puts() { throw std::logic_error("this worker cannot put"); }
};

struct WorkerOptions {
  std::string devices{};  ///< overrides UCX_NET_DEVICES, unless it is empty
  int traffic_class = 0;  ///< overrides UCX_IB_TRAFFIC_CLASS, unless it is zero
  /// With its CUDA transports, UCX allocates and frees device memory even to send host memory, and
  /// that waits for running kernels. So only a worker with slots on the GPU enables them.
  bool with_cuda = false;
  /// This is false if the slots lie on a GPU that the NIC cannot reach.
  bool may_put = true;
  int job_size = 1;
};

/// Returns whether the loaded UCX can put from device memory.
bool puts_device_memory();

/// Sets the devices of all later workers that name none, unless UCX_NET_DEVICES is set.
void set_default_devices(const std::string& devices);

/// Returns null in a build without UCX.
std::unique_ptr<Worker> make_worker(Worker::Role role, const WorkerOptions& options = {});

}  // namespace gpucoll
