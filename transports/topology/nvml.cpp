#include "transports/topology/nvml.hpp"

#ifdef GPUCOLL_WITH_NVML
#include <dlfcn.h>
#include <nvml.h>
#endif

#include "transports/topology/rates.hpp"

namespace gpucoll {

#ifdef GPUCOLL_WITH_NVML
namespace {

/// Calls a function of the loaded `nvml`, and yields whether the function exists and succeeded.
#define GPUCOLL_NVML(function, ...)                                \
  [&](auto* found) {                                               \
    return found != nullptr && found(__VA_ARGS__) == NVML_SUCCESS; \
  }(reinterpret_cast<decltype(&function)>(dlsym(nvml, #function)))

void read_nvlink(void* nvml, nvmlDevice_t device, unsigned link, Topology::Part& gpu) {
  nvmlEnableState_t state{};
  if (!GPUCOLL_NVML(nvmlDeviceGetNvLinkState, device, link, &state) ||
      state != NVML_FEATURE_ENABLED)
    return;
  nvmlIntNvLinkDeviceType_t kind{};
  if (!GPUCOLL_NVML(nvmlDeviceGetNvLinkRemoteDeviceType, device, link, &kind))
    kind = NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
  nvmlPciInfo_t end{};
  const bool has_end = GPUCOLL_NVML(nvmlDeviceGetNvLinkRemotePciInfo_v2, device, link, &end);
  const PciAddress address = pci_address(end.domain, end.bus, end.device, 0);
  if (nvmlDevice_t peer = nullptr;
      kind == NVML_NVLINK_DEVICE_TYPE_UNKNOWN && has_end &&
      GPUCOLL_NVML(nvmlDeviceGetHandleByPciBusId_v2, pci_text(address).c_str(), &peer))
    kind = NVML_NVLINK_DEVICE_TYPE_GPU;

  if (kind == NVML_NVLINK_DEVICE_TYPE_GPU && has_end) gpu.nvlinks.push_back(address);
  if (kind == NVML_NVLINK_DEVICE_TYPE_SWITCH) ++gpu.nvswitch_links;
  // A virtual machine has the GPUs, but its host keeps the NVSwitches.
  if (kind == NVML_NVLINK_DEVICE_TYPE_UNKNOWN) {
    ++gpu.nvswitch_links;
    gpu.evidence = Evidence::unknown_remote;
  }
}

void read_gpu(void* nvml, Topology::Part& gpu) {
  nvmlDevice_t device = nullptr;
  if (!GPUCOLL_NVML(nvmlDeviceGetHandleByPciBusId_v2, gpu.name.c_str(), &device)) return;
  gpu.evidence = Evidence::nvml;
  for (unsigned link = 0; link < Site::kMaxNvlinks; ++link) read_nvlink(nvml, device, link, gpu);
  std::ranges::sort(gpu.nvlinks);

  int major = 0;
  int minor = 0;
  if (GPUCOLL_NVML(nvmlDeviceGetCudaComputeCapability, device, &major, &minor))
    gpu.capability = 10 * major + minor;
  // An idle GPU slows its link down, so the current generation, which hwloc shows, would mislead.
  // The current width is right, though: a slot may have fewer lanes than the GPU.
  unsigned generation = 0;
  unsigned lanes = 0;
  if (GPUCOLL_NVML(nvmlDeviceGetMaxPcieLinkGeneration, device, &generation) && generation > 0 &&
      (GPUCOLL_NVML(nvmlDeviceGetCurrPcieLinkWidth, device, &lanes) ||
       GPUCOLL_NVML(nvmlDeviceGetMaxPcieLinkWidth, device, &lanes)) &&
      lanes > 0)
    gpu.pcie_rate = pcie_rate_of(static_cast<int>(generation), static_cast<int>(lanes));
}

}  // namespace

void read_nvml(const char* library, std::span<Topology::Part> gpus) {
  // NVML is loaded at run time, since a node may lack the driver. It is never unloaded.
  void* nvml = gpus.empty() ? nullptr : dlopen(library, RTLD_NOW);
  if (nvml == nullptr || !GPUCOLL_NVML(nvmlInit_v2)) return;
  for (Topology::Part& gpu : gpus) read_gpu(nvml, gpu);
  GPUCOLL_NVML(nvmlShutdown);
}
#else
void read_nvml(const char* /*library*/, std::span<Topology::Part> /*gpus*/) {}
#endif

}  // namespace gpucoll
