/* A fake NVML. The GPU on bus 3 has two NVLinks to the GPU on bus 4, one inactive link, and one
 * link to a switch. The GPU on bus 4 is hidden, as it would be under a batch system. The GPU on
 * bus 5 is in a virtual machine, which hides the other ends of its links. */

#include <nvml.h>
#include <string.h>

enum { INACTIVE_LINK = 1, SWITCH_LINK = 3, LINKS = 4 };

static char in_vm;

nvmlReturn_t nvmlInit_v2(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* pciBusId, nvmlDevice_t* device) {
  *device = strcmp(pciBusId, "0000:05:00.0") == 0 ? (nvmlDevice_t)&in_vm : (nvmlDevice_t)device;
  if (*device == (nvmlDevice_t)&in_vm) return NVML_SUCCESS;
  return strcmp(pciBusId, "0000:03:00.0") == 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t* isActive) {
  (void)device;
  *isActive = link == INACTIVE_LINK ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
  return link < LINKS ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t* pNvLinkDeviceType) {
  *pNvLinkDeviceType = device == (nvmlDevice_t)&in_vm ? NVML_NVLINK_DEVICE_TYPE_UNKNOWN
                       : link == SWITCH_LINK          ? NVML_NVLINK_DEVICE_TYPE_SWITCH
                                                      : NVML_NVLINK_DEVICE_TYPE_GPU;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t* pci) {
  (void)link;
  *pci = (nvmlPciInfo_t){.bus = device == (nvmlDevice_t)&in_vm ? 0xff : 4};
  return NVML_SUCCESS;
}
