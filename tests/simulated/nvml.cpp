// A stand-in for libnvidia-ml, which describes the simulated machine. Like the real library, it
// ignores CUDA_VISIBLE_DEVICES, but does not see beyond a device cgroup.

#include <nvml.h>

#include <cstdio>
#include <span>
#include <type_traits>

#include "tests/simulated/machines.hpp"

using namespace gpucoll::simulated;

namespace {

constexpr unsigned kC2cRate = 44'712;
// The fields that the first headers of CUDA 12 lack.
enum : unsigned { kSwitchLinks = 147, kLinkRate = 164, kLinkState = 165, kLinkVersion = 166 };
enum : unsigned { kC2cLinks = 170, kC2cState, kC2cLinkRate };

template <class T>
nvmlReturn_t answer(T* place, std::type_identity_t<T> value) {
  *place = value;
  return NVML_SUCCESS;
}

nvmlReturn_t open(int gpu, nvmlDevice_t* device) {
  if (gpu < 0 || !machine().permits(gpu)) return NVML_ERROR_NOT_FOUND;
  return answer(device, reinterpret_cast<nvmlDevice_t>(gpu + 1L));
}

int gpu_of(nvmlDevice_t device) { return static_cast<int>(reinterpret_cast<long>(device) - 1); }

std::vector<int> permitted_gpus() {
  std::vector<int> gpus;
  for (int gpu = 0; gpu < machine().size(); ++gpu) {
    if (machine().permits(gpu)) gpus.push_back(gpu);
  }
  return gpus;
}

nvmlPciInfo_t pci_of(int gpu) {
  nvmlPciInfo_t pci{};
  pci.domain = machine().gpus[gpu].domain;
  pci.bus = machine().gpus[gpu].bus;
  pci.pciDeviceId = machine().model.pci_device << 16 | 0x10de;
  std::snprintf(pci.busId, sizeof pci.busId, "0000%s", machine().address(gpu).c_str());
  std::snprintf(pci.busIdLegacy, sizeof pci.busIdLegacy, "%s", machine().address(gpu).c_str());
  return pci;
}

nvmlReturn_t check_link(unsigned link) {
  const unsigned links = machine().model.nvlinks;
  return links == 0     ? NVML_ERROR_NOT_SUPPORTED
         : link < links ? NVML_SUCCESS
                        : NVML_ERROR_INVALID_ARGUMENT;
}

template <class T>
nvmlReturn_t answer_for(unsigned link, T* place, std::type_identity_t<T> value) {
  return check_link(link) == NVML_SUCCESS ? answer(place, value) : check_link(link);
}

nvmlReturn_t read_field(unsigned field, unsigned link, unsigned* value) {
  const Model& model = machine().model;
  if (field >= kC2cLinks && model.c2c_links == 0) return NVML_ERROR_NOT_SUPPORTED;
  switch (field) {
    case NVML_FI_DEV_NVLINK_LINK_COUNT: return answer(value, model.nvlinks);
    case NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON: return answer_for(0, value, model.nvlink_rate);
    case kSwitchLinks: return answer(value, machine().nvswitch ? model.nvlinks : 0);
    case kLinkRate: return answer_for(link, value, model.nvlink_rate);
    case kLinkState: return answer_for(link, value, 1);
    case kLinkVersion: return answer_for(link, value, model.nvlink_version);
    case kC2cLinks: return answer(value, model.c2c_links);
    case kC2cState: return answer(value, link < model.c2c_links ? 1 : 0);
    case kC2cLinkRate: return answer(value, kC2cRate);
    default: return NVML_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace

#define NVML(name, parameters, ...) \
  extern "C" nvmlReturn_t name parameters { __VA_ARGS__; }
#define NVML_PCIE(name, field) \
  NVML(name, (nvmlDevice_t, unsigned* value), return answer(value, machine().model.field))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

NVML(nvmlInit_v2, (), return NVML_SUCCESS)
NVML(nvmlShutdown, (), return NVML_SUCCESS)
NVML(nvmlDeviceGetCount_v2, (unsigned* count), return answer(count, permitted_gpus().size()))
NVML(nvmlDeviceGetHandleByIndex_v2, (unsigned index, nvmlDevice_t* device),
     const std::vector<int> gpus = permitted_gpus();
     return index < gpus.size() ? open(gpus[index], device) : NVML_ERROR_INVALID_ARGUMENT)
NVML(nvmlDeviceGetHandleByPciBusId_v2, (const char* address, nvmlDevice_t* device),
     return open(machine().find(address), device))
NVML(nvmlDeviceGetPciInfo_v3, (nvmlDevice_t device, nvmlPciInfo_t* pci),
     return answer(pci, pci_of(gpu_of(device))))

NVML_PCIE(nvmlDeviceGetMaxPcieLinkGeneration, pcie_generation)
NVML_PCIE(nvmlDeviceGetMaxPcieLinkWidth, pcie_lanes)
NVML_PCIE(nvmlDeviceGetCurrPcieLinkWidth, pcie_lanes)
// An idle GPU slows its link down.
NVML(nvmlDeviceGetCurrPcieLinkGeneration, (nvmlDevice_t, unsigned* value), return answer(value, 1))

NVML(nvmlDeviceGetNvLinkState, (nvmlDevice_t, unsigned link, nvmlEnableState_t* state),
     return answer_for(link, state, NVML_FEATURE_ENABLED))
NVML(nvmlDeviceGetNvLinkVersion, (nvmlDevice_t, unsigned link, unsigned* version),
     return answer_for(link, version, machine().model.nvlink_version))
NVML(nvmlDeviceGetNvLinkCapability,
     (nvmlDevice_t, unsigned link, nvmlNvLinkCapability_t, unsigned* has),
     return answer_for(link, has, 1))
NVML(nvmlDeviceGetNvLinkRemoteDeviceType,
     (nvmlDevice_t, unsigned link, nvmlIntNvLinkDeviceType_t* kind),
     return answer_for(link, kind,
                       machine().nvswitch ? NVML_NVLINK_DEVICE_TYPE_SWITCH
                                          : NVML_NVLINK_DEVICE_TYPE_GPU))
NVML(nvmlDeviceGetNvLinkRemotePciInfo_v2, (nvmlDevice_t device, unsigned link, nvmlPciInfo_t* pci),
     return machine().mesh == 1
                ? NVML_ERROR_NOT_SUPPORTED
                : answer_for(link, pci, pci_of(machine().nvlink_peer(gpu_of(device), link))))

#ifdef nvmlC2cModeInfo_v1
NVML(nvmlDeviceGetC2cModeInfoV, (nvmlDevice_t, nvmlC2cModeInfo_v1_t* mode),
     return machine().model.c2c_links > 0 ? answer(mode, {1}) : NVML_ERROR_NOT_SUPPORTED)
#endif

extern "C" nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t, int count,
                                                 nvmlFieldValue_t* fields) {
  for (nvmlFieldValue_t& field : std::span(fields, count)) {
    field.valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    field.nvmlReturn = read_field(field.fieldId, field.scopeId, &field.value.uiVal);
  }
  return NVML_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
