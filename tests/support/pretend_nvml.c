/* NVML for a machine whose GPU on bus 3 has two links to that on bus 4, a dead one, and one to a
 * switch. The other GPU is hidden, as a batch system would have it. */

#include <string.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_FOUND = 6, LINKS = 4 };

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** device) {
  *device = device;
  return strcmp(address, "0000:03:00.0") == 0 ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetNvLinkState(void* device, unsigned link, int* active) {
  (void)device;
  *active = link != 1;
  return link < LINKS ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(void* device, unsigned link, int* kind) {
  (void)device;
  *kind = link == 3 ? 2 : 0;
  return SUCCESS;
}

/* nvmlPciInfo_t has 16 bytes of text, then the domain, the bus and the device. */
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void* device, unsigned link, unsigned* info) {
  (void)device;
  (void)link;
  info[5] = 4;
  return SUCCESS;
}
