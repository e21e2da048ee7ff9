#include "backends/cuda/module.hpp"

#include <algorithm>
#include <map>

#include "util/error.hpp"

/// The kernels, as nvcc compiled them.
extern "C" const unsigned long long gpucoll_fatbin[];

namespace gpucoll {
namespace {

void check_loading(const Context& context, CUresult result, const char* function) {
  if (result != CUDA_ERROR_NO_BINARY_FOR_GPU && result != CUDA_ERROR_UNSUPPORTED_PTX_VERSION &&
      result != CUDA_ERROR_JIT_COMPILER_NOT_FOUND)
    return context.driver.check(result, function);
  const int major = context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  throw Error(Error::Kind::usage,
              "this build has no code for the GPU; configure gpucoll with --with-cuda-arch={}{}",
              major, minor);
}

/// Loading waits for running kernels, so the ranks that use one context share one module.
std::shared_ptr<CUmod_st> load_module(const std::shared_ptr<const Context>& context) {
  struct Loaded {
    std::weak_ptr<const Context> context;
    std::weak_ptr<CUmod_st> module;
  };
  static std::mutex mutex;
  static auto& loaded = *new std::map<CUcontext, Loaded>;  // Threads may outlive static objects.
  std::unique_lock lock(mutex);
  const std::shared_ptr owner = loaded[context->handle()].context.lock();
  std::shared_ptr module = loaded[context->handle()].module.lock();
  lock.unlock();
  if (module && owner && owner->alive()) return module;

  CUmodule handle = nullptr;
  check_loading(*context, context->driver.cuModuleLoadData(&handle, gpucoll_fatbin),
                "cuModuleLoadData");
  module = own(context, handle, [](const Driver& cu, CUmodule owned) { cu.cuModuleUnload(owned); });
  lock.lock();
  loaded[context->handle()] = {context, module};
  return module;
}

}  // namespace

Module::Module(const std::shared_ptr<const Context>& context) : cu_(context->driver) {
  const ContextScope scope = context->enter();
  const std::shared_ptr shared = load_module(context);
  CUmodule module = shared.get();
  module_ = own_until_idle(
      context, module, [](const Driver& /*cu*/, CUmodule /*owned*/) {}, shared);

  // Looking a kernel up also loads it. A lazy load later would wait for running kernels.
#define GPUCOLL_KERNEL_NAME(name, ...) "gpucoll_" #name,
  constexpr std::array kNames = {GPUCOLL_KERNELS(GPUCOLL_KERNEL_NAME)};
  for (size_t kernel = 0; kernel < kNames.size(); ++kernel) {
    check_loading(*context, cu_.cuModuleGetFunction(&kernels_[kernel], module, kNames[kernel]),
                  "cuModuleGetFunction");
  }

  has_clusters_ = context->attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0;

  // A kernel that was compiled from PTX before sm_90 lacks `await_previous_kernel`.
  int architecture = 0;
  GPUCOLL_CU(cu_, cuFuncGetAttribute, &architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernels_[0]);
  starts_early_ = architecture >= 90;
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
  GPUCOLL_CU(cu_, cuLaunchKernelEx, &config, kernel(kernel_for(program)), &parameter, nullptr);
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
    start(KernelId::copy, std::min(blocks, kMaxBlocks), count, TransferBatch::kThreads, stream,
          batch);
    transfers = transfers.subspan(count);
  }
}

void Module::upload_args(Pack* to, std::span<const Pack> packs, CUstream stream) const {
  for (size_t first = 0; first < packs.size(); first += UploadArgs::kPacks) {
    const size_t count = std::min<size_t>(packs.size() - first, UploadArgs::kPacks);
    UploadArgs args{{}, to + first};
    std::ranges::copy(packs.subspan(first, count), args.packs);
    start(KernelId::upload_args, 1, 1, count, stream, args);
  }
}

}  // namespace gpucoll
