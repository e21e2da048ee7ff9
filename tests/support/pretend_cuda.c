/* Enough of a CUDA driver and of NVML for UCX to open its CUDA transports. It prints each thread
 * that allocates device memory. The linker maps every other function to `pretend_nothing`. */

#include <stdio.h>
#include <sys/prctl.h>

enum { OUT_OF_MEMORY = 2, NOT_SUPPORTED = 801 };

int pretend_nothing(void) { return 0; }
int cuDeviceGetCount(int* count) { return (*count = 1) - 1; }
int cuDeviceGet(int* device) { return *device = 0; }
int cuDeviceGetAttribute(int* value) { return *value = 0; }
int cuCtxGetDevice(int* device) { return *device = 0; }
int cuCtxGetCurrent(long* context) { return (int)(*context = 1) - 1; }
int cuGetProcAddress_v2(void) { return NOT_SUPPORTED; }
int cuPointerGetAttribute(void) { return NOT_SUPPORTED; }
int cuPointerGetAttributes(void) { return NOT_SUPPORTED; }
int cuMemGetAllocationGranularity(void) { return NOT_SUPPORTED; }

int cuGetErrorString(int error, const char** text) {
  (void)error;
  *text = "pretended";
  return 0;
}

int cuMemAlloc_v2(void) {
  char thread[16] = "";
  prctl(PR_GET_NAME, thread);
  fprintf(stderr, "%s allocates device memory\n", thread);
  return OUT_OF_MEMORY;
}
