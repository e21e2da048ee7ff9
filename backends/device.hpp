// The interface to a device: its memory, and the launching of kernels. Failures throw `Error`.
// Calls on one `Device` must not overlap. Only `Device::load_kernels` and work on `Stream::ordered`
// wait for the application's kernels.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "kernels/layout/transfer.hpp"
#include "kernels/program/stream_flags.hpp"

namespace gpucoll {

/// Memory at an address that kernels can use. Dropping the last reference never blocks:
/// `Device::finish_frees` or `Device::reclaim` completes the release.
using Storage = std::shared_ptr<std::byte>;

/// Lets another process on this node map an allocation.
using IpcHandle = std::array<std::byte, 64>;

/// CUDA reserves addresses, and maps memory into other processes, in aligned blocks of this size.
inline constexpr uint64_t kCudaBlockBytes = 2 * kMiB;

/// The allocation that an address lies in.
struct Allocation {
  uint64_t id = 0;  ///< never used twice in a process, unlike an address
  uintptr_t base = 0;
  uint64_t bytes = 0;
  uintptr_t context = 0;  ///< identifies the owning `Device`; zero for host memory
  intptr_t alias = 0;     ///< the offset from an application's address to a kernel's
  bool shareable = false;
  bool migrates = false;  ///< managed memory, whose pages may lie outside the device
  bool freed = false;     ///< the address used to be device memory, and is now unmapped
  bool has_shareable_handles = false;  ///< it comes from `Backend::locate_exportable`
  uint32_t block_bytes = 0;            ///< for a pool: peers map whole, aligned blocks of this size

  [[nodiscard]] bool on_device() const { return context != 0; }
  [[nodiscard]] bool holds(uintptr_t begin, uintptr_t end) const {
    return begin >= base && end <= base + bytes;
  }
};

/// A PCI address: domain, bus, device and function.
using PciAddress = uint64_t;

constexpr PciAddress pci_address(uint64_t domain, uint64_t bus, uint64_t device,
                                 uint64_t function) {
  return domain << 16 | bus << 8 | device << 3 | function;
}

/// Whether a running kernel sees what a NIC has written to device memory.
enum class RdmaWrites : uint8_t { ordered, need_flush, unordered };

/// In MB/s. The default where there is no GPU to ask.
inline constexpr int kH100MemoryRate = 3'352'000;
/// A compute capability is written as one number, which is 90 for 9.0.
inline constexpr int kH100Capability = 90;

struct DeviceInfo {
  struct Peer {
    PciAddress pci;
    bool native_atomics;  ///< only NVLink has them
  };

  std::array<uint8_t, 16> uuid;
  int multiprocessors;
  bool concurrent;   ///< kernels of several processes can run at the same time, as under MPS
  bool whole_lines;  ///< other GPUs are visible, and no link to them tears 128-byte stores
  bool multicasts;   ///< an NVSwitch can multicast to this GPU
  bool exports_dmabuf;
  RdmaWrites rdma_writes;
  unsigned ordinal;
  PciAddress pci;                     ///< zero on the CPU backend
  int memory_rate = kH100MemoryRate;  ///< the peak bandwidth
  int capability = kH100Capability;
  bool c2c = false;  ///< NVLink-C2C joins the GPU to its CPU, as in a GH200
  int peer_count = 0;
  std::array<Peer, kMaxRanks> peers{};

  /// The other GPUs that CUDA shows to this process.
  [[nodiscard]] std::span<const Peer> visible_peers() const {
    return std::span(peers).first(peer_count);
  }
};

struct MemoryInfo {
  uint64_t free_bytes;
  uint64_t total_bytes;
};

/// A copy of `rows` rows of `bytes` each. A pitch is the distance from one row to the next.
struct Copy2d {
  uintptr_t to;
  uintptr_t from;
  uint64_t bytes;
  uint64_t rows = 1;
  uint64_t to_pitch = 0;
  uint64_t from_pitch = 0;
};

enum class Stream {
  ordered,    ///< runs after what the application has put on the default stream
  unordered,  ///< waits for no work of the application's
};

/// A point in a stream, like a CUDA event. It must not outlive its device.
class Marker {
 public:
  virtual ~Marker() = default;
  virtual bool passed() = 0;
};

inline void wait_for(const std::unique_ptr<Marker>& marker) {
  while (marker && !marker->passed()) std::this_thread::yield();
}

/// A `cudaStream_t`.
using UserStream = void*;

/// Enqueues work on the application's streams. The work runs in the order of the calls, even across
/// streams. No call waits for the GPU, and all of the work can be captured in a graph.
class StreamLauncher {
 public:
  static constexpr uint64_t kLongestBodyBytes = kMiB;

  virtual ~StreamLauncher() = default;

  /// Comes before each batch of work. Returns whether the stream is being captured.
  virtual bool begin(UserStream stream) = 0;
  /// `spilled_body` is empty if the body fits in the program. `program.launch` is its label.
  virtual void launch(Program& program, std::span<const Pack> spilled_body) = 0;
  virtual void copy(std::span<const Transfer> transfers) = 0;
  /// Writes `HostFlags::proxy_job`, and holds up later work until the proxy thread clears it.
  virtual void signal_proxy(uint32_t job, uint32_t label) = 0;
  virtual void end() = 0;

  // Any thread may call the next two functions at any time.
  [[nodiscard]] virtual StreamFlags& host_flags() = 0;
  /// Whether all work has ended, apart from work that was captured.
  virtual bool drained() = 0;
};

/// What a device notes about a program that runs again and again. See `Device::replay`.
struct Recording {
  uint64_t serial = 0;
  int index = 0;
  int plain_launches = 2;  ///< the launches that must come before it pays to record the program
};

class Device {
 public:
  enum class Outcome {
    running,
    yielded,
    finished,
    missed,  ///< the persistent kernel exited without running the program
  };

  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  /// False once the application has reset the device or destroyed the context.
  [[nodiscard]] virtual bool alive() const = 0;
  [[nodiscard]] virtual MemoryInfo memory_info() const = 0;

  /// Must come before anything that launches a kernel, and may be tried again if it has failed.
  /// CUDA makes it wait for all kernels that are running in the context. A usage error means that
  /// the build has no code for this GPU.
  virtual void load_kernels() = 0;

  /// Shareable device memory, uninitialised.
  virtual Storage allocate(uint64_t bytes) = 0;
  /// Returns once the memory is zero.
  virtual void zero(std::byte* memory, uint64_t bytes) = 0;
  /// Copies from host memory, ahead of whatever is launched on `stream` next. Pageable memory has
  /// been read when this returns.
  virtual void upload(std::byte* to, std::span<const std::byte> from, Stream stream) = 0;
  /// Copies to host memory, after the work on `stream`. For pageable memory, it waits for the copy.
  virtual void download(std::span<std::byte> to, const std::byte* from, Stream stream) = 0;
  /// Host memory that kernels reach at the same address.
  virtual Storage allocate_pinned(uint64_t bytes) = 0;
  /// Makes existing host memory reachable for kernels.
  virtual Storage pin(Storage host, uint64_t bytes) = 0;

  virtual IpcHandle share(const Allocation& allocation) = 0;
  /// `while_open` is kept until the mapping has really been closed.
  virtual Storage map(const IpcHandle& handle, std::shared_ptr<void> while_open) = 0;

  /// Delays the release of memory until no kernel is running, since the application may use it.
  virtual Storage keep_until_idle(Storage memory) = 0;
  /// Completes frees of device memory. Any thread may call this and the next two at any time.
  virtual void finish_frees() = 0;
  /// Releases mappings and pinned memory, if no kernel is running. Does nothing on gpucoll's own
  /// threads, where the application could launch a kernel right after the check.
  virtual void reclaim() = 0;
  [[nodiscard]] virtual bool has_unreclaimed() const = 0;
  /// Whether no kernel is running in the context. False if in doubt.
  virtual bool is_idle() = 0;

  /// Runs `work` with the device's context current, for a library that makes CUDA calls.
  virtual void within(const std::function<void()>& work) = 0;
  /// Makes the writes that NICs have completed visible to kernels.
  virtual void flush_rdma_writes() = 0;

  /// Starts or resumes a program. Only one program runs at a time.
  virtual void launch(Program& program, Stream stream) = 0;
  /// As `launch`, but faster for a program that has not changed since `recording` was made.
  virtual void replay(Program& program, Stream stream, Recording& /*recording*/) {
    launch(program, stream);
  }
  /// Starts a program in the persistent kernel, which follows no stream and then waits `idle_ns`
  /// for another program with as many blocks. Returns whether that kernel was already running. The
  /// program's body must be inline, and its row in the table of kernels must be persistent.
  virtual bool run_persistent(Program& program, uint32_t idle_ns) = 0;
  /// Makes the persistent kernel exit once it is idle.
  virtual void stop_persistent() = 0;
  virtual Outcome poll() = 0;
  /// Lets a gated launch go on, or makes it yield with nothing done.
  virtual void decide(bool go) = 0;
  /// Ends the running launch, even within a chunk, and waits for it. No launch may follow.
  virtual void abort() noexcept = 0;

  virtual void copy(std::span<const Transfer> transfers, Stream stream) = 0;
  /// Copies between any kinds of memory without a kernel, and returns once that is done. Any thread
  /// may call it at any time.
  virtual void copy_now(std::span<const Copy2d> copies) = 0;
  /// As `copy_now`, but it does not wait for a kernel of gpucoll's that is running.
  virtual void copy_beside_kernels(const Copy2d& copy) = 0;
  /// Runs the accesses of the NVLS self-test, and waits for them. A program may be running.
  virtual void probe(const ProbeBatch& batch) = 0;

  /// Marks the end of the work that is on a stream now. Null if that is known to be done.
  virtual std::unique_ptr<Marker> mark(Stream stream) = 0;
  /// Whether the work that `Stream::ordered` would wait for is done. False if in doubt.
  virtual bool default_stream_idle() = 0;
  /// Marks the end of the default stream's work. Null if that work is done.
  std::unique_ptr<Marker> mark_default_stream() {
    return default_stream_idle() ? nullptr : mark(Stream::ordered);
  }
  /// A green context has a default stream of its own. If the calling thread is in one,
  /// `Stream::ordered` follows what is on that stream now.
  virtual void follow_caller() = 0;
  /// Waits for the work that gpucoll has put on both streams.
  virtual void synchronize() noexcept = 0;

  /// The launcher must not outlive its device. Its calls may overlap with the device's.
  virtual std::unique_ptr<StreamLauncher> make_stream_launcher() = 0;
};

/// The process's view of all of its devices. Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual Allocation locate(const void* address) const = 0;
  /// For VMM and pool memory, which `locate` does not call shareable. Returns the physical
  /// allocations behind [begin, end) as one shareable allocation without a context, whose id
  /// changes if any of them is replaced. The result is empty if peers cannot map them.
  [[nodiscard]] virtual Allocation locate_exportable(uintptr_t /*begin*/, uintptr_t /*end*/) const {
    return {};
  }
  /// Whether the copy engine reaches host memory at this address without the CPU's help.
  [[nodiscard]] virtual bool is_pinned(uintptr_t /*address*/) const { return false; }
  [[nodiscard]] virtual std::unique_ptr<Device> open(uintptr_t context) const = 0;
  /// As `Device::copy_now`, for a GPU that is too full to be opened. It uses the legacy default
  /// stream, since there may be no room for another.
  virtual void copy_unopened(uintptr_t context, std::span<const Copy2d> copies) const = 0;
  /// False until the application has initialised CUDA, and so can have device memory.
  [[nodiscard]] virtual bool in_use() const = 0;
  /// Runs `work`, which may allocate and synchronize although the thread is capturing a graph.
  virtual void outside_capture(const std::function<void()>& work) const = 0;
  [[nodiscard]] virtual bool captures(UserStream stream) const = 0;
  /// The calling thread's context, or zero. A green context counts as its GPU's primary context.
  [[nodiscard]] virtual uintptr_t current_context() const = 0;
};

}  // namespace gpucoll
