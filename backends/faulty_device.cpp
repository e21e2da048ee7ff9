#include "backends/faulty_device.hpp"

#include "util/error.hpp"

namespace gpucoll {
namespace {

class FaultyDevice final : public Device {
 public:
  FaultyDevice(std::unique_ptr<Device> real, gpucoll_fault fault)
      : real_(std::move(real)), fault_(fault) {}

  Storage map(const IpcHandle& handle, std::shared_ptr<void> while_open) override {
    return unless(fault_ != GPUCOLL_FAULT_MULTICAST).map(handle, std::move(while_open));
  }
  Storage pin(Storage host, uint64_t bytes) override {
    return unless(fault_ == GPUCOLL_FAULT_MAP_AND_PIN).pin(std::move(host), bytes);
  }
  /// The network registers its pinned memory in this call.
  void within(const std::function<void()>& work) override {
    unless(fault_ == GPUCOLL_FAULT_MAP_AND_PIN).within(work);
  }
  /// Every fault fails the self-test that ends the set-up of NVLS.
  void probe(const ProbeBatch& batch) override { unless(true).probe(batch); }

  [[nodiscard]] const DeviceInfo& info() const override { return real_->info(); }
  [[nodiscard]] bool alive() const override { return real_->alive(); }
  [[nodiscard]] MemoryInfo memory_info() const override { return real_->memory_info(); }
  void load_kernels() override { real_->load_kernels(); }
  Storage allocate(uint64_t bytes) override { return real_->allocate(bytes); }
  void zero(std::byte* memory, uint64_t bytes) override { real_->zero(memory, bytes); }
  void upload(std::byte* to, std::span<const std::byte> from, Stream stream) override {
    real_->upload(to, from, stream);
  }
  void download(std::span<std::byte> to, const std::byte* from, Stream stream) override {
    real_->download(to, from, stream);
  }
  Storage allocate_pinned(uint64_t bytes) override { return real_->allocate_pinned(bytes); }
  IpcHandle share(const Allocation& allocation) override { return real_->share(allocation); }
  Storage keep_until_idle(Storage memory) override { return real_->keep_until_idle(memory); }
  void finish_frees() override { real_->finish_frees(); }
  void reclaim() override { real_->reclaim(); }
  [[nodiscard]] bool has_unreclaimed() const override { return real_->has_unreclaimed(); }
  bool is_idle() override { return real_->is_idle(); }
  void flush_rdma_writes() override { real_->flush_rdma_writes(); }
  void launch(Program& program, Stream stream) override { real_->launch(program, stream); }
  bool run_persistent(Program& program, uint32_t ns) override {
    return real_->run_persistent(program, ns);
  }
  void stop_persistent() override { real_->stop_persistent(); }
  Outcome poll() override { return real_->poll(); }
  void decide(bool go) override { real_->decide(go); }
  void abort() noexcept override { real_->abort(); }
  void copy(std::span<const Transfer> all, Stream stream) override { real_->copy(all, stream); }
  void copy_now(std::span<const Copy2d> copies) override { real_->copy_now(copies); }
  void copy_beside_kernels(const Copy2d& copy) override { real_->copy_beside_kernels(copy); }
  std::unique_ptr<Marker> mark(Stream stream) override { return real_->mark(stream); }
  bool default_stream_idle() override { return real_->default_stream_idle(); }
  void follow_caller() override { real_->follow_caller(); }
  void synchronize() noexcept override { real_->synchronize(); }
  std::unique_ptr<StreamLauncher> make_stream_launcher() override {
    return real_->make_stream_launcher();
  }

 private:
  [[nodiscard]] Device& unless(bool forbidden) const {
    if (forbidden) throw Error(Error::Kind::device, "coll_gpucoll_fault forbids it");
    return *real_;
  }

  std::unique_ptr<Device> real_;
  gpucoll_fault fault_;
};

}  // namespace

std::unique_ptr<Device> with_faults(std::unique_ptr<Device> device, gpucoll_fault fault) {
  if (fault == GPUCOLL_FAULT_NONE) return device;
  return std::make_unique<FaultyDevice>(std::move(device), fault);
}

}  // namespace gpucoll
