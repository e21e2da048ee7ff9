// One CUDA context: gpucoll's streams and memory in it.

#include <bit>
#include <new>

#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/module.hpp"
#include "kernels/error.hpp"
#include "kernels/launcher.hpp"
#include "kernels/ringer.hpp"

namespace gpucoll {
namespace {

CUdeviceptr device_pointer(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }
std::byte* address_of(CUdeviceptr pointer) { return reinterpret_cast<std::byte*>(pointer); }

class Event final : public Marker {
 public:
  Event(const std::shared_ptr<const Context>& context, CUstream stream)
      : context_(*context), event_(make_event(context)) {
    GPUCOLL_CU(context_.driver, cuEventRecord, event_.get(), stream);
  }

  bool passed() override {
    const ContextScope scope = context_.enter();
    const RelaxedCapture relaxed(context_.driver);
    return context_.driver.ready(context_.driver.cuEventQuery(event_.get()), "cuEventQuery");
  }

 private:
  const Context& context_;
  std::shared_ptr<CUevent_st> event_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(const Driver& driver, CUcontext handle)
      : cu_(driver),
        context_(std::make_shared<Context>(driver, handle)),
        mailbox_(allocate_pinned(sizeof(Mailbox))),
        launcher_(new (mailbox_.get()) Mailbox{}, context_->ledger()),
        host_bell_(allocate_pinned(sizeof(Doorbell))),
        device_bell_(allocate(sizeof(Doorbell))),
        ringer_(new (host_bell_.get()) Doorbell{}, reinterpret_cast<Doorbell*>(device_bell_.get())),
        module_(context_) {
    const ContextScope scope = context_->enter();
    describe();
    streams_ = {make_stream(CU_STREAM_DEFAULT), make_stream(CU_STREAM_NON_BLOCKING)};
    standby_stream_ = make_stream(CU_STREAM_NON_BLOCKING);
    zero(reinterpret_cast<std::byte*>(context_->ledger()), sizeof(Ledger));
    zero(device_bell_.get(), sizeof(Doorbell));
  }

  ~CudaDevice() override {
    context_->release([&] { cu_.cuStreamSynchronize(standby_stream_.get()); });
  }

  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] bool alive() const override { return context_->alive(); }

  Storage allocate(uint64_t bytes) override {
    const ContextScope scope = context_->enter();
    CUdeviceptr memory = 0;
    GPUCOLL_CU(cu_, cuMemAlloc, &memory, bytes);
    return own(context_, address_of(memory),
               [](const Driver& cu, std::byte* owned) { cu.cuMemFree(device_pointer(owned)); });
  }

  void zero(std::byte* memory, uint64_t bytes) override {
    const ContextScope scope = context_->enter();
    GPUCOLL_CU(cu_, cuMemsetD8Async, device_pointer(memory), 0, bytes, handle(Stream::free));
    GPUCOLL_CU(cu_, cuStreamSynchronize, handle(Stream::free));
  }

  void upload(std::byte* to, std::span<const std::byte> from, Stream stream) override {
    const ContextScope scope = context_->enter();
    GPUCOLL_CU(cu_, cuMemcpyHtoDAsync, device_pointer(to), from.data(), from.size(),
               handle(stream));
  }

  Storage allocate_pinned(uint64_t bytes) override {
    const ContextScope scope = context_->enter();
    void* memory = nullptr;
    GPUCOLL_CU(cu_, cuMemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
    return own(context_, static_cast<std::byte*>(memory),
               [](const Driver& cu, std::byte* owned) { cu.cuMemFreeHost(owned); });
  }

  Storage pin(std::byte* host, uint64_t bytes) override {
    const ContextScope scope = context_->enter();
    GPUCOLL_CU(cu_, cuMemHostRegister, host, bytes, CU_MEMHOSTREGISTER_DEVICEMAP);
    const Storage registration = own(
        context_, host, [](const Driver& cu, std::byte* owned) { cu.cuMemHostUnregister(owned); });
    CUdeviceptr view = 0;
    GPUCOLL_CU(cu_, cuMemHostGetDevicePointer, &view, host, 0);
    return {registration, address_of(view)};  // NOLINT(*-automatic-move): braces never move
  }

  IpcHandle share(const Allocation& allocation) override {
    const ContextScope scope = context_->enter();
    CUipcMemHandle handle;
    GPUCOLL_CU(cu_, cuIpcGetMemHandle, &handle, allocation.base);
    return std::bit_cast<IpcHandle>(handle);
  }

  Storage map(const IpcHandle& handle) override {
    const ContextScope scope = context_->enter();
    CUdeviceptr memory = 0;
    GPUCOLL_CU(cu_, cuIpcOpenMemHandle, &memory, std::bit_cast<CUipcMemHandle>(handle),
               CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    return own(context_, address_of(memory), [](const Driver& cu, std::byte* owned) {
      cu.cuIpcCloseMemHandle(device_pointer(owned));
    });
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
    module_.launch(program, running_on_, Module::Start::plain);
  }

  bool hand_over(Program& program, uint32_t stay_ns) override {
    prepare(program, standby_stream_.get());
    const std::optional vigil = ringer_.ring(program, stay_ns);
    if (!vigil) return true;
    try {
      const ContextScope scope = context_->enter();
      module_.stand_by(*vigil, program.channels, running_on_);
    } catch (const Error&) {
      dismiss();  // or the next program would wait for this kernel
      throw;
    }
    return false;
  }

  void dismiss() override { ringer_.dismiss(); }

  Outcome poll() override {
    if (ringer_.missed()) return Outcome::missed;
    const Outcome outcome = launcher_.poll();
    // A kernel that has faulted will never report. Only the driver knows, and it is slow to ask.
    if (outcome == Outcome::running && ++polls_ % kPollsPerHealthCheck == 0) {
      const ContextScope scope = context_->enter();
      busy(running_on_);
    }
    return outcome;
  }

  void decide(bool go) override { launcher_.decide(go); }

  void abort() noexcept override {
    context_->release([&] {
      launcher_.abort();
      cu_.cuStreamSynchronize(running_on_);
    });
  }

  void copy(std::span<const Transfer> transfers, Stream stream) override {
    const ContextScope scope = context_->enter();
    module_.copy(transfers, handle(stream));
  }

  void probe(const ProbeBatch& batch) override {
    const ContextScope scope = context_->enter();
    module_.probe(batch, handle(Stream::free));
    GPUCOLL_CU(cu_, cuStreamSynchronize, handle(Stream::free));
  }

  std::unique_ptr<Marker> mark(Stream stream) override {
    const ContextScope scope = context_->enter();
    return std::make_unique<Event>(context_, handle(stream));
  }

  std::unique_ptr<Marker> mark_default_stream() override {
    const ContextScope scope = context_->enter();
    if (default_stream_barred()) return mark(Stream::ordered);
    if (!busy(CU_STREAM_LEGACY)) return nullptr;
    return std::make_unique<Event>(context_, CU_STREAM_LEGACY);
  }

  bool default_stream_idle() override {
    const ContextScope scope = context_->enter();
    return !default_stream_barred() && !busy(CU_STREAM_LEGACY);
  }

  std::unique_ptr<Sequencer> make_sequencer() override {
    return make_cuda_sequencer(*this, context_, module_);
  }

 private:
  static constexpr uint32_t kPollsPerHealthCheck = 1U << 14;
  // Device attributes that the first headers of CUDA 12 lack.
  static constexpr int kMulticastSupported = 132;
  static constexpr int kMpsEnabled = 133;

  [[nodiscard]] CUstream handle(Stream stream) const {
    return streams_[static_cast<int>(stream)].get();
  }

  void prepare(Program& program, CUstream stream) {
    launcher_.prepare(program);
    running_on_ = stream;
    polls_ = 0;
  }

  /// While a blocking stream is being captured, any other use of the default one would spoil that.
  [[nodiscard]] bool default_stream_barred() const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return cu_.cuStreamGetCaptureInfo_v2(CU_STREAM_LEGACY, &status, nullptr, nullptr, nullptr,
                                         nullptr) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }

  bool busy(CUstream stream) const {
    const RelaxedCapture relaxed(cu_);
    return !cu_.ready(cu_.cuStreamQuery(stream), "cuStreamQuery");
  }

  void describe() {
    CUdevice device = 0;
    CUuuid uuid;
    GPUCOLL_CU(cu_, cuCtxGetDevice, &device);
    GPUCOLL_CU(cu_, cuDeviceGetUuid_v2, &uuid, device);
    const auto attribute = [&](CUdevice_attribute name) {
      int value = 0;
      GPUCOLL_CU(cu_, cuDeviceGetAttribute, &value, name, device);
      return value;
    };
    info_.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    // Two transfers a cycle, from kHz and bits.
    const int megahertz = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1000;
    info_.memory_rate =
        std::max(1, 2 * megahertz * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8);
    info_.exports_dmabuf = attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0;
    info_.ordinal = device;
    info_.pci = pci_address(attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                            attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                            attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID), 0);
    const bool ordered = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
                         CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
    const bool flushes = (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
                          CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0;
    info_.rdma_writes = ordered   ? RdmaWrites::ordered
                        : flushes ? RdmaWrites::need_flush
                                  : RdmaWrites::unordered;
    // An older driver refuses these queries, and no is the safe answer to both.
    const auto has = [&](int name) {
      int value = 0;
      cu_.cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(name), device);
      return value != 0;
    };
    info_.uuid = std::bit_cast<decltype(info_.uuid)>(uuid);
    info_.concurrent = has(kMpsEnabled);
    info_.multicasts = has(kMulticastSupported);
    info_.whole_lines = on_nvlink(device);
  }

  /// Whether this GPU sees others, and has NVLink to them all. Only NVLink has native atomics.
  [[nodiscard]] bool on_nvlink(CUdevice device) const {
    int count = 0;
    GPUCOLL_CU(cu_, cuDeviceGetCount, &count);
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      CUdevice other = 0;
      int native = 0;
      GPUCOLL_CU(cu_, cuDeviceGet, &other, ordinal);
      if (other == device) continue;
      GPUCOLL_CU(cu_, cuDeviceGetP2PAttribute, &native,
                 CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, device, other);
      if (native == 0) return false;
    }
    return count > 1;
  }

  [[nodiscard]] std::shared_ptr<CUstream_st> make_stream(unsigned flags) const {
    CUstream stream = nullptr;
    GPUCOLL_CU(cu_, cuStreamCreate, &stream, flags);
    return own(context_, stream, [](const Driver& cu, CUstream s) { cu.cuStreamDestroy(s); });
  }

  const Driver& cu_;
  std::shared_ptr<const Context> context_;
  Storage mailbox_;
  Launcher launcher_;
  Storage host_bell_;
  Storage device_bell_;
  Ringer ringer_;
  DeviceInfo info_{};
  Module module_;
  std::array<std::shared_ptr<CUstream_st>, 2> streams_;
  std::shared_ptr<CUstream_st> standby_stream_;
  CUstream running_on_ = nullptr;
  uint32_t polls_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(const Driver& driver, CUcontext context) {
  return std::make_unique<CudaDevice>(driver, context);
}

}  // namespace gpucoll
