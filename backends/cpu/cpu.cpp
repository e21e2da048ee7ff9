#include "backends/cpu/cpu.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/grid.hpp"
#include "backends/cpu/guarded.hpp"
#include "backends/cpu/machine.hpp"
#include "backends/cpu/segment.hpp"
#include "backends/doorbell_writer.hpp"
#include "kernels/layout/copy.hpp"
#include "kernels/protocol/multicast.hpp"

namespace gpucoll {
namespace {

/// Does the work at once, on the calling thread.
class CpuStreamLauncher final : public StreamLauncher {
 public:
  bool begin(UserStream /*stream*/) override {
    busy_ = true;
    return false;
  }

  void launch(Program& program, std::span<const Pack> spilled_body) override {
    program.spilled_body = spilled_body.empty() ? nullptr : spilled_body.data();
    program.host_flags = &host_flags_;
    program.launch_state = &launch_state_;
    run_unattended(program);
  }

  void copy(std::span<const Transfer> transfers) override {
    for (const Transfer& transfer : transfers) copy_on_host(transfer);
  }

  void signal_proxy(uint32_t job, uint32_t label) override {
    const CpuMachine machine(0, 1);
    hand_to_proxy(machine, &host_flags_, job, label);
  }

  void end() override { busy_ = false; }
  [[nodiscard]] StreamFlags& host_flags() override { return host_flags_; }
  bool drained() override { return !busy_; }

 private:
  StreamFlags host_flags_{};
  StreamLaunchState launch_state_{};
  std::atomic<bool> busy_ = false;
};

/// Work is done by the time a call returns, so streams are always empty.
class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int device) {
    info_.uuid[0] = info_.ordinal = device;
    info_.multiprocessors = 16;
    info_.concurrent = info_.whole_lines = true;
    info_.rdma_writes = RdmaWrites::need_flush;
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] bool alive() const override { return true; }
  [[nodiscard]] MemoryInfo memory_info() const override { return {kMemoryBytes, kMemoryBytes}; }
  void load_kernels() override {}

  Storage allocate(uint64_t bytes) override {
    const std::shared_ptr<void> memory(guarded::allocate(bytes), guarded::release);
    return {memory, guarded::backing(memory.get())};
  }

  void zero(std::byte* memory, uint64_t bytes) override { std::memset(memory, 0, bytes); }

  void upload(std::byte* to, std::span<const std::byte> from, Stream /*stream*/) override {
    std::ranges::copy(from, to);
  }

  void download(std::span<std::byte> to, const std::byte* from, Stream /*stream*/) override {
    std::copy_n(from, to.size(), to.data());
  }

  Storage allocate_pinned(uint64_t bytes) override { return map_private(bytes); }
  Storage pin(Storage host, uint64_t /*bytes*/) override { return host; }

  IpcHandle share(const Allocation& allocation) override {
    return Segment::handle_of(guarded::segment_id(allocation));
  }

  Storage map(const IpcHandle& handle, std::shared_ptr<void> while_open) override {
    const Storage memory = Segment::attach(Segment::id_in(handle), 0).memory;
    return {memory.get(), [memory, while_open](std::byte* /*owned*/) {}};
  }

  Storage keep_until_idle(Storage memory) override { return memory; }
  void finish_frees() override {}
  void reclaim() override {}
  [[nodiscard]] bool has_unreclaimed() const override { return false; }
  bool is_idle() override { return true; }

  void within(const std::function<void()>& work) override { work(); }
  void flush_rdma_writes() override { std::atomic_thread_fence(std::memory_order_seq_cst); }

  void launch(Program& program, Stream /*stream*/) override {
    launcher_.prepare(program);
    run_grid(program);
  }

  /// The persistent kernel runs on the calling thread, so it must exit after each program.
  bool run_persistent(Program& program, uint32_t /*idle_ns*/) override {
    launcher_.prepare(program);
    program.spin_timeout_ns = std::min(program.spin_timeout_ns, kCpuSpinTimeoutNs);
    const PersistentArgs args = doorbell_writer_.post(program, 0).value();
    for (uint32_t block = 0; block < program.channels; ++block)
      run_persistent_block(args, block, program.channels);
    return false;
  }

  void stop_persistent() override {}
  Outcome poll() override { return launcher_.poll(); }
  void decide(bool go) override { launcher_.decide(go); }
  void abort() noexcept override {}

  void copy(std::span<const Transfer> transfers, Stream /*stream*/) override {
    for (const Transfer& transfer : transfers) copy_on_host(transfer);
  }

  void copy_beside_kernels(const Copy2d& copy) override { copy_now({&copy, 1}); }

  void copy_now(std::span<const Copy2d> copies) override {
    for (const Copy2d& copy : copies) {
      for (uint64_t row = 0; row < copy.rows; ++row) {
        std::memcpy(reinterpret_cast<void*>(copy.to + row * copy.to_pitch),
                    reinterpret_cast<const void*>(copy.from + row * copy.from_pitch), copy.bytes);
      }
    }
  }

  void probe(const ProbeBatch& batch) override {
    CpuMachine machine(0, 1);
    for (Probe& probe : std::span(batch.probes, batch.count)) {
      Multicast::probe(machine, *batch.nvls.buffer, probe);
    }
  }

  std::unique_ptr<Marker> mark(Stream /*stream*/) override { return nullptr; }
  bool default_stream_idle() override { return true; }
  void follow_caller() override {}
  void synchronize() noexcept override {}
  std::unique_ptr<StreamLauncher> make_stream_launcher() override {
    return std::make_unique<CpuStreamLauncher>();
  }

 private:
  static constexpr uint64_t kMemoryBytes = 64 * kKiB * kMiB;

  DeviceInfo info_{};
  HostFlags host_flags_{};
  LaunchState launch_state_{};
  Launcher launcher_{&host_flags_, &launch_state_};
  Doorbell host_bell_{};
  Doorbell device_bell_{};
  DoorbellWriter doorbell_writer_{&host_bell_, &device_bell_};
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(bool guarded_only, int device) : guarded_only_(guarded_only), device_(device) {}

  Allocation locate(const void* address) const override {
    const Allocation allocation = guarded::locate(address);
    if (allocation.on_device() || allocation.freed || guarded_only_) return allocation;
    return {.bytes = UINTPTR_MAX, .context = guarded::kContext};
  }

  [[nodiscard]] std::unique_ptr<Device> open(uintptr_t /*context*/) const override {
    return std::make_unique<CpuDevice>(device_);
  }

  void copy_unopened(uintptr_t context, std::span<const Copy2d> copies) const override {
    open(context)->copy_now(copies);
  }

  [[nodiscard]] bool in_use() const override { return true; }
  void outside_capture(const std::function<void()>& work) const override { work(); }
  [[nodiscard]] bool captures(UserStream /*stream*/) const override { return false; }
  [[nodiscard]] uintptr_t current_context() const override { return guarded::kContext; }

 private:
  bool guarded_only_;
  int device_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(bool guarded_only, int device) {
  return std::make_unique<CpuBackend>(guarded_only, device);
}

void copy_on_host(const Transfer& transfer) {
  if (transfer.from.spread || transfer.to.spread) {
    CpuMachine machine(0, 1);
    CopyState state;
    return copy(machine, transfer, state);
  }
  std::memcpy(reinterpret_cast<void*>(transfer.to.origin + transfer.begin),
              reinterpret_cast<const void*>(transfer.from.origin + transfer.begin),
              transfer.end - transfer.begin);
}

}  // namespace gpucoll
