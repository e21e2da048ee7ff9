// The CUDA `Device`: gpucoll's streams, memory and kernels in one context.

#include <algorithm>
#include <atomic>
#include <bit>
#include <new>

#include "backends/cuda/cuda.hpp"
#include "backends/cuda/idle_check.hpp"
#include "backends/cuda/launch_graphs.hpp"
#include "backends/cuda/own_handles.hpp"
#include "backends/cuda/shareable.hpp"
#include "backends/cuda/stream_launcher.hpp"
#include "backends/doorbell_writer.hpp"
#include "backends/launcher.hpp"
#include "util/error.hpp"
#include "util/thread.hpp"

namespace gpucoll {
namespace {

CUdeviceptr device_pointer(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }
std::byte* address_of(CUdeviceptr pointer) { return reinterpret_cast<std::byte*>(pointer); }

// Device attributes that the first headers of CUDA 12 lack.
constexpr int kMulticastSupported = 132;
constexpr int kMpsEnabled = 133;

PciAddress pci_address_of(const Driver& cu, CUdevice device) {
  const auto part = [&](CUdevice_attribute name) {
    int value = 0;
    GPUCOLL_CU(cu, cuDeviceGetAttribute, &value, name, device);
    return value;
  };
  return pci_address(part(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID), part(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                     part(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID), 0);
}

void find_peers(const Driver& cu, CUdevice device, DeviceInfo& info) {
  int count = 0;
  GPUCOLL_CU(cu, cuDeviceGetCount, &count);
  for (int ordinal = 0; ordinal < std::min(count, kMaxRanks); ++ordinal) {
    CUdevice other = 0;
    int native = 0;
    GPUCOLL_CU(cu, cuDeviceGet, &other, ordinal);
    if (other == device) continue;
    GPUCOLL_CU(cu, cuDeviceGetP2PAttribute, &native,
               CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, device, other);
    info.peers[info.peer_count++] = {pci_address_of(cu, other), native != 0};
  }
  info.whole_lines = info.peer_count > 0 &&
                     std::ranges::all_of(info.visible_peers(), &DeviceInfo::Peer::native_atomics);
}

DeviceInfo describe_device(const Context& context) {
  const Driver& cu = context.driver;
  const CUdevice device = context.device();
  DeviceInfo info{};
  CUuuid uuid;
  GPUCOLL_CU(cu, cuDeviceGetUuid_v2, &uuid, device);
  const auto attribute = [&](CUdevice_attribute name) { return context.attribute(name); };
  info.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  // Two transfers a cycle, from kHz and bits.
  const int megahertz = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1000;
  info.memory_rate =
      std::max(1, 2 * megahertz * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8);
  info.exports_dmabuf = attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0;
  info.ordinal = device;
  info.pci = pci_address_of(cu, device);
  info.capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  // Before Hopper, native atomics on host memory mean a POWER9's NVLink.
  info.c2c = info.capability >= kH100Capability &&
             attribute(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED) != 0;
  const bool ordered = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
                       CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
  const bool flushes = (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
                        CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0;
  info.rdma_writes = ordered   ? RdmaWrites::ordered
                     : flushes ? RdmaWrites::need_flush
                               : RdmaWrites::unordered;
  // An older driver refuses these queries, and no is the safe answer to both.
  const auto has = [&](int name) {
    int value = 0;
    cu.cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(name), device);
    return value != 0;
  };
  info.uuid = std::bit_cast<decltype(info.uuid)>(uuid);
  info.concurrent = has(kMpsEnabled);
  info.multicasts = has(kMulticastSupported);
  find_peers(cu, device, info);
  return info;
}

class Event final : public Marker {
 public:
  Event(const std::shared_ptr<const Context>& context, CUstream stream)
      : context_(*context), event_(make_event(context)) {
    GPUCOLL_CU(context_.driver, cuEventRecord, event_.get(), stream);
  }

  bool passed() override {
    const ContextScope scope = context_.enter();
    return context_.driver.ready(context_.driver.cuEventQuery(event_.get()), "cuEventQuery");
  }

 private:
  const Context& context_;
  EventHandle event_;
};

/// The loaded kernels, and the memory that every launch needs. The memory comes first, so that a
/// full GPU is found before the loading waits for running kernels.
struct Kernels {
  Kernels(Device& device, const std::shared_ptr<const Context>& context, StreamHandle housekeeping)
      : launch_state(device.allocate(sizeof(LaunchState))),
        device_bell(device.allocate(sizeof(Doorbell))),
        host_flags(device.allocate_pinned(sizeof(HostFlags))),
        host_bell(device.allocate_pinned(sizeof(Doorbell))),
        launcher(new (host_flags.get()) HostFlags{},
                 reinterpret_cast<LaunchState*>(launch_state.get())),
        writer(new (host_bell.get()) Doorbell{}, reinterpret_cast<Doorbell*>(device_bell.get())),
        persistent_stream(make_stream(context, CU_STREAM_NON_BLOCKING)),
        module(context),
        graphs(context, module),
        idle_check(device, context, module, std::move(housekeeping)) {
    device.zero(launch_state.get(), sizeof(LaunchState));
    device.zero(device_bell.get(), sizeof(Doorbell));
  }

  Storage launch_state;
  Storage device_bell;
  Storage host_flags;
  Storage host_bell;
  Launcher launcher;
  DoorbellWriter writer;
  StreamHandle persistent_stream;
  Module module;
  LaunchGraphs graphs;
  IdleCheck idle_check;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(std::shared_ptr<const Context> context)
      : cu_(context->driver),
        context_(std::move(context)),
        info_(describe_device(*context_)),
        streams_{make_stream(context_, CU_STREAM_DEFAULT),
                 make_stream(context_, CU_STREAM_NON_BLOCKING)},
        // An idle check must not overtake the application's thread blocks.
        housekeeping_(make_stream(context_, CU_STREAM_NON_BLOCKING, Priority::normal)),
        default_stream_event_(make_event(context_)) {}

  ~CudaDevice() override {
    bool idle = false;
    try {
      // The idle check can fail by bad timing, and this is the last chance to release memory.
      constexpr int kTries = 5;
      if (kernels_) context_->if_alive([&] { cu_.cuStreamSynchronize(persistent_stream()); });
      for (int tries = 0; !idle && tries < kTries; ++tries) idle = is_idle();
    } catch (const Error&) {
      // The context is broken, and the driver will free everything along with it.
    }
    kernels_.reset();
    context_->release_postponed([=] { return idle; });
    context_->abandon_postponed();
    if (idle) context_->if_alive([&] { cu_.cuStreamSynchronize(housekeeping_.get()); });
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] bool alive() const override { return context_->alive(); }

  [[nodiscard]] MemoryInfo memory_info() const override {
    const ContextScope scope = context_->enter();
    MemoryInfo memory{};
    GPUCOLL_CU(cu_, cuMemGetInfo, &memory.free_bytes, &memory.total_bytes);
    return memory;
  }

  void load_kernels() override {
    if (kernels_) return;
    auto kernels = std::make_unique<Kernels>(*this, context_, housekeeping_);
    const std::lock_guard lock(idle_mutex_);
    kernels_ = std::move(kernels);
  }

  /// The memory is freed with cuMemFreeAsync, because cuMemFree would wait for running kernels.
  Storage allocate(uint64_t bytes) override {
    const ContextScope scope = context_->enter();
    CUdeviceptr memory = 0;
    finish_frees();
    GPUCOLL_CU(cu_, cuMemAlloc, &memory, bytes);
    Storage storage =
        own(context_, address_of(memory),
            [context = context_.get(), stream = housekeeping_, freeing = freeing_](
                const Driver& cu, std::byte* owned) {
              if (cu.cuMemFreeAsync(device_pointer(owned), stream.get()) != CUDA_SUCCESS)
                context->postpone([&cu, owned] { cu.cuMemFree(device_pointer(owned)); });
              *freeing = true;
            });
    return OwnHandles::get().track(std::move(storage));
  }

  void zero(std::byte* memory, uint64_t bytes) override {
    const ContextScope scope = context_->enter();
    GPUCOLL_CU(cu_, cuMemsetD8Async, device_pointer(memory), 0, bytes, handle(Stream::unordered));
    GPUCOLL_CU(cu_, cuStreamSynchronize, handle(Stream::unordered));
  }

  void upload(std::byte* to, std::span<const std::byte> from, Stream stream) override {
    const ContextScope scope = context_->enter();
    GPUCOLL_CU(cu_, cuMemcpyHtoDAsync, device_pointer(to), from.data(), from.size(),
               handle(stream));
  }

  void download(std::span<std::byte> to, const std::byte* from, Stream stream) override {
    const ContextScope scope = context_->enter();
    GPUCOLL_CU(cu_, cuMemcpyAsync, device_pointer(to.data()), device_pointer(from), to.size(),
               handle(stream));
  }

  Storage allocate_pinned(uint64_t bytes) override {
    const ContextScope scope = context_->enter();
    void* memory = nullptr;
    GPUCOLL_CU(cu_, cuMemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
    return own_until_idle(context_, static_cast<std::byte*>(memory),
                          [](const Driver& cu, std::byte* owned) { cu.cuMemFreeHost(owned); });
  }

  Storage pin(Storage host, uint64_t bytes) override {
    const ContextScope scope = context_->enter();
    GPUCOLL_CU(cu_, cuMemHostRegister, host.get(), bytes, CU_MEMHOSTREGISTER_DEVICEMAP);
    const Storage registration = own_until_idle(
        context_, host.get(),
        [](const Driver& cu, std::byte* owned) { cu.cuMemHostUnregister(owned); }, host);
    CUdeviceptr view = 0;
    GPUCOLL_CU(cu_, cuMemHostGetDevicePointer, &view, host.get(), 0);
    return {registration, address_of(view)};  // NOLINT(*-automatic-move): braces never move
  }

  IpcHandle share(const Allocation& allocation) override {
    if (allocation.has_shareable_handles) {
      if (!handle_server_) handle_server_ = std::make_unique<HandleServer>(context_);
      return handle_server_->share(allocation);
    }
    const ContextScope scope = context_->enter();
    CUipcMemHandle handle;
    GPUCOLL_CU(cu_, cuIpcGetMemHandle, &handle, allocation.base);
    OwnHandles::get().add(std::bit_cast<IpcHandle>(handle), allocation, context_->handle());
    return std::bit_cast<IpcHandle>(handle);
  }

  /// The driver may refuse to map memory while an old mapping of the same address is open.
  Storage map(const IpcHandle& handle, std::shared_ptr<void> while_open) override {
    const ContextScope scope = context_->enter();
    if (Storage local = OwnHandles::get().map(cu_, handle, while_open)) return local;
    if (HandleServer::has_issued(handle))
      return map_exported(context_, handle, std::move(while_open));
    CUdeviceptr memory = 0;
    const auto open = [&] {
      return cu_.cuIpcOpenMemHandle(&memory, std::bit_cast<CUipcMemHandle>(handle),
                                    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    };
    CUresult result = open();
    if (result == CUDA_ERROR_ALREADY_MAPPED) {
      reclaim();
      result = open();
    }
    cu_.check(result, "cuIpcOpenMemHandle");
    return own_until_idle(
        context_, address_of(memory),
        [](const Driver& cu, std::byte* owned) { cu.cuIpcCloseMemHandle(device_pointer(owned)); },
        std::move(while_open));
  }

  Storage keep_until_idle(Storage memory) override {
    return own_until_idle(
        context_, memory.get(), [](const Driver& /*cu*/, std::byte* /*owned*/) {}, memory);
  }

  /// The driver gets the memory of cuMemFreeAsync back when the stream is synchronized. That must
  /// not block, and an idle check on the stream may be queued behind a kernel that fills the GPU.
  void finish_frees() override {
    if (!freeing_->exchange(false)) return;
    context_->if_alive([&] {
      if (cu_.cuStreamQuery(housekeeping_.get()) == CUDA_ERROR_NOT_READY) {
        *freeing_ = true;
      } else {
        cu_.cuStreamSynchronize(housekeeping_.get());
      }
    });
  }

  void reclaim() override {
    if (is_own_thread) return;
    context_->release_postponed([&] { return is_idle(); });
    finish_frees();
  }

  [[nodiscard]] bool has_unreclaimed() const override { return context_->has_postponed(); }

  bool is_idle() override {
    const std::lock_guard lock(idle_mutex_);
    if (!alive()) return true;
    // Under MPS, another rank's check may fill the GPU at this very moment.
    for (int tries = info_.concurrent ? 4 : 1; kernels_ && tries > 0; --tries) {
      if (kernels_->idle_check.passes()) return true;
    }
    return false;
  }

  void within(const std::function<void()>& work) override {
    const ContextScope scope = context_->enter();
    work();
  }

  void flush_rdma_writes() override {
    const ContextScope scope = context_->enter();
    GPUCOLL_CU(cu_, cuFlushGPUDirectRDMAWrites, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
               CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
  }

  void launch(Program& program, Stream stream) override {
    prepare(program, handle(stream));
    const ContextScope scope = context_->enter();
    kernels_->module.launch(program, running_on_, Module::Start::plain);
  }

  void replay(Program& program, Stream stream, Recording& recording) override {
    if (program.cluster_size > 1 || !kernels_->graphs.is_due(recording))
      return launch(program, stream);
    kernels_->launcher.prepare_replay(program);
    watch(handle(stream));
    const ContextScope scope = context_->enter();
    if (!kernels_->graphs.launch(program, running_on_, recording)) launch(program, stream);
  }

  bool run_persistent(Program& program, uint32_t idle_ns) override {
    prepare(program, persistent_stream());
    const std::optional args = kernels_->writer.post(program, idle_ns);
    if (!args) return true;
    try {
      const ContextScope scope = context_->enter();
      kernels_->module.start(KernelId::persistent, program.channels, 1, kMaxThreads, running_on_,
                             *args);
    } catch (const Error&) {
      stop_persistent();  // or the next program would wait for this kernel
      throw;
    }
    return false;
  }

  void stop_persistent() override { kernels_->writer.stop_persistent(); }

  Outcome poll() override {
    if (kernels_->writer.missed()) return Outcome::missed;
    const Outcome outcome = kernels_->launcher.poll();
    // A kernel that has faulted will never report. Only the driver knows, and it is slow to ask.
    if (outcome == Outcome::running && ++polls_ % kPollsPerHealthCheck == 0) {
      const ContextScope scope = context_->enter();
      static_cast<void>(cu_.ready(cu_.cuStreamQuery(running_on_), "cuStreamQuery"));
    }
    return outcome;
  }

  void decide(bool go) override { kernels_->launcher.decide(go); }

  void abort() noexcept override {
    context_->if_alive([&] {
      kernels_->launcher.abort();
      cu_.cuStreamSynchronize(running_on_);
    });
  }

  void copy(std::span<const Transfer> transfers, Stream stream) override {
    const ContextScope scope = context_->enter();
    kernels_->module.copy(transfers, handle(stream));
  }

  void copy_now(std::span<const Copy2d> copies) override {
    const ContextScope scope = context_->enter();
    cu_.copy_and_wait(copies, handle(Stream::unordered));
  }

  void copy_beside_kernels(const Copy2d& copy) override {
    const ContextScope scope = context_->enter();
    std::call_once(has_side_stream_,
                   [&] { side_stream_ = make_stream(context_, CU_STREAM_NON_BLOCKING); });
    cu_.copy_and_wait({&copy, 1}, side_stream_.get());
  }

  void probe(const ProbeBatch& batch) override {
    const ContextScope scope = context_->enter();
    kernels_->module.start(batch.nvls.emulated ? KernelId::emulated_probe : KernelId::probe,
                           batch.count, 1, 1, handle(Stream::unordered), batch);
    GPUCOLL_CU(cu_, cuStreamSynchronize, handle(Stream::unordered));
  }

  std::unique_ptr<Marker> mark(Stream stream) override {
    const ContextScope scope = context_->enter();
    return std::make_unique<Event>(context_, handle(stream));
  }

  /// An event on a blocking stream of our own waits for the legacy default stream, and for no
  /// other. Any use of the legacy stream itself would also wait for the application's blocking
  /// streams, and invalidate a capture on one of them.
  bool default_stream_idle() override {
    const ContextScope scope = context_->enter();
    GPUCOLL_CU(cu_, cuEventRecord, default_stream_event_.get(), handle(Stream::ordered));
    return cu_.ready(cu_.cuEventQuery(default_stream_event_.get()), "cuEventQuery");
  }

  /// No stream of a green context is a blocking one, so there the legacy stream is safe to use.
  void follow_caller() override {
    if (!context_->caller_is_green()) return;
    GPUCOLL_CU(cu_, cuEventRecord, default_stream_event_.get(), CU_STREAM_LEGACY);
    const ContextScope scope = context_->enter();
    GPUCOLL_CU(cu_, cuStreamWaitEvent, handle(Stream::ordered), default_stream_event_.get(), 0);
  }

  void synchronize() noexcept override {
    context_->if_alive([&] {
      for (const StreamHandle& stream : streams_) cu_.cuStreamSynchronize(stream.get());
    });
  }

  std::unique_ptr<StreamLauncher> make_stream_launcher() override {
    auto launcher = std::make_unique<CudaStreamLauncher>(*this, context_, kernels_->module);
    kernels_->idle_check.also_await(launcher->end_event());
    return launcher;
  }

 private:
  static constexpr uint32_t kPollsPerHealthCheck = 1U << 14;

  [[nodiscard]] CUstream handle(Stream stream) const {
    return streams_[static_cast<int>(stream)].get();
  }

  [[nodiscard]] CUstream persistent_stream() const { return kernels_->persistent_stream.get(); }

  void prepare(Program& program, CUstream stream) {
    kernels_->launcher.prepare(program);
    watch(stream);
  }

  void watch(CUstream stream) {
    running_on_ = stream;
    polls_ = 0;
  }

  const Driver& cu_;
  const std::shared_ptr<const Context> context_;
  const DeviceInfo info_;
  const std::array<StreamHandle, 2> streams_;
  const StreamHandle housekeeping_;  ///< for frees and idle checks
  StreamHandle side_stream_;
  std::once_flag has_side_stream_;
  const EventHandle default_stream_event_;
  /// Whether a free is unfinished. Memory may outlive the device, and so shares the flag.
  const std::shared_ptr<std::atomic<bool>> freeing_ = std::make_shared<std::atomic<bool>>(false);
  std::mutex idle_mutex_;
  std::unique_ptr<Kernels> kernels_;             ///< null until they are loaded
  std::unique_ptr<HandleServer> handle_server_;  ///< null until it is needed
  CUstream running_on_ = nullptr;
  uint32_t polls_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(std::shared_ptr<const Context> context) {
  return std::make_unique<CudaDevice>(std::move(context));
}

}  // namespace gpucoll
