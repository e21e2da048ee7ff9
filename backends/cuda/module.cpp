#include "backends/cuda/module.hpp"

#include <algorithm>

#include "util/error.hpp"

/// The kernels, as nvcc compiled them.
extern "C" const unsigned long long gpucoll_fatbin[];

namespace gpucoll {
namespace {

void check_loading(const Context& context, CUresult result, const char* function) {
  if (result != CUDA_ERROR_NO_BINARY_FOR_GPU && result != CUDA_ERROR_UNSUPPORTED_PTX_VERSION &&
      result != CUDA_ERROR_JIT_COMPILER_NOT_FOUND)
    return context.driver.check(result, function);
  int major = 0;
  int minor = 0;
  GPUCOLL_CU(context.driver, cuDeviceGetAttribute, &major,
             CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, context.device());
  GPUCOLL_CU(context.driver, cuDeviceGetAttribute, &minor,
             CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, context.device());
  throw Error(Error::Kind::usage,
              "this build has no code for the GPU; configure gpucoll with --with-cuda-arch={}{}",
              major, minor);
}

}  // namespace

Module::Module(const std::shared_ptr<const Context>& context) : cu_(context->driver) {
  const ContextScope scope = context->enter();
  CUmodule module = nullptr;
  check_loading(*context, cu_.cuModuleLoadData(&module, gpucoll_fatbin), "cuModuleLoadData");
  module_ = own_until_idle(context, module,
                           [](const Driver& cu, CUmodule owned) { cu.cuModuleUnload(owned); });

  // Looking a kernel up also loads it. A lazy load later would wait for running kernels.
  constexpr std::array<const char*, kKernels> kNames = {"gpucoll_simple",
                                                        "gpucoll_ll",
                                                        "gpucoll_ll128",
                                                        "gpucoll_ll_direct",
                                                        "gpucoll_wide_simple",
                                                        "gpucoll_wide_ll",
                                                        "gpucoll_wide_ll128",
                                                        "gpucoll_wide_ll_direct",
                                                        "gpucoll_nvls",
                                                        "gpucoll_sendrecv",
                                                        "gpucoll_copy",
                                                        "gpucoll_probe",
                                                        "gpucoll_upload_args",
                                                        "gpucoll_signal_proxy",
                                                        "gpucoll_persistent",
                                                        "gpucoll_ll_ring",
                                                        "gpucoll_zero_copy_static",
                                                        "gpucoll_mean_simple",
                                                        "gpucoll_mean_ll",
                                                        "gpucoll_mean_ll128",
                                                        "gpucoll_mean_ll_direct",
                                                        "gpucoll_mean_nvls",
                                                        "gpucoll_occupy"};
  for (int kernel = 0; kernel < kKernels; ++kernel) {
    check_loading(*context, cu_.cuModuleGetFunction(&kernels_[kernel], module, kNames[kernel]),
                  "cuModuleGetFunction");
  }

  int clusters = 0;
  GPUCOLL_CU(cu_, cuDeviceGetAttribute, &clusters, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH,
             context->device());
  has_clusters_ = clusters != 0;

  // Kernels that the driver has compiled from an older architecture's PTX would not wait.
  int architecture = 0;
  GPUCOLL_CU(cu_, cuFuncGetAttribute, &architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION,
             kernels_[kSimple]);
  starts_early_ = architecture >= 90;
}

template <class... Parameters>
void Module::start(Kernel kernel, unsigned columns, unsigned rows, unsigned threads,
                   CUstream stream, const Parameters&... parameters) const {
  void* addresses[] = {const_cast<void*>(static_cast<const void*>(&parameters))...};
  GPUCOLL_CU(cu_, cuLaunchKernel, kernels_[kernel], columns, rows, 1, threads, 1, 1, 0, stream,
             addresses, nullptr);
}

Module::Kernel Module::kernel_for(const Program& program) {
  if (program.kernel == KernelKind::sendrecv) return kSendRecv;
  if (program.kernel == KernelKind::zero_copy_static) return kZeroCopyStatic;
  if (program.kernel == KernelKind::ll_ring) return kLlRing;
  const bool averages = program.scaled == kAverages;
  if (program.nvls.buffer != nullptr) return averages ? kMeanNvls : kNvls;
  const int plain =
      program.kernel == KernelKind::ll_direct ? kLlDirect : static_cast<int>(program.protocol);
  return static_cast<Kernel>(plain + (averages                  ? kMeanSimple
                                      : program.wide_accumulate ? kWideSimple
                                                                : 0));
}

void Module::launch(const Program& program, CUstream stream, Start when) const {
  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig config{program.channels,  1, 1, program.threads, 1, 1, 0, stream,
                        attributes.data(), 0};
  const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
    attributes[config.numAttrs].id = id;
    return attributes[config.numAttrs++].value;
  };
  if (program.cluster_size > 1 && has_clusters_)
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {program.cluster_size, 1, 1};
  if (when == Start::early && starts_early_)
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        .programmaticStreamSerializationAllowed = 1;
  void* parameter = const_cast<Program*>(&program);
  GPUCOLL_CU(cu_, cuLaunchKernelEx, &config, kernels_[kernel_for(program)], &parameter, nullptr);
}

void Module::stand_by(const PersistentArgs& args, unsigned blocks, CUstream stream) const {
  start(kStandby, blocks, 1, kMaxThreads, stream, args);
}

void Module::copy(std::span<const Transfer> transfers, CUstream stream) const {
  constexpr uint64_t kMaxBlocks = 1U << 16;
  while (!transfers.empty()) {
    TransferBatch batch{};
    const size_t count = std::min<size_t>(transfers.size(), TransferBatch::kCapacity);
    uint64_t blocks = 1;
    for (size_t i = 0; i < count; ++i) {
      const Transfer& transfer = batch.transfers[i] = transfers[i];
      const uint64_t each = uint64_t{TransferBatch::kThreads} * (transfer.transposes ? 16 : 4);
      blocks = std::max(blocks, ceil_div(transfer.end - transfer.begin, each * transfer.unit));
    }
    start(kCopy, std::min(blocks, kMaxBlocks), count, TransferBatch::kThreads, stream, batch);
    transfers = transfers.subspan(count);
  }
}

void Module::probe(const ProbeBatch& batch, CUstream stream) const {
  start(kProbe, batch.count, 1, 1, stream, batch);
}

void Module::upload_args(Pack* to, std::span<const Pack> packs, CUstream stream) const {
  for (size_t first = 0; first < packs.size(); first += UploadArgs::kPacks) {
    const size_t count = std::min<size_t>(packs.size() - first, UploadArgs::kPacks);
    UploadArgs upload_args{{}, to + first};
    std::ranges::copy(packs.subspan(first, count), upload_args.packs);
    start(kUploadArgs, 1, 1, count, stream, upload_args);
  }
}

void Module::signal_proxy(HostFlags* host_flags, uint32_t job, CUstream stream) const {
  start(kSignalProxy, 1, 1, 1, stream, host_flags, job);
}

void Module::occupy(const Occupation& occupation, unsigned blocks, CUstream stream) const {
  start(kOccupy, blocks, 1, Occupation::kThreads, stream, occupation);
}

}  // namespace gpucoll
