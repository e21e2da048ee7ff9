/* Shows a program four GPUs that are all the first one, so that nccl-tests can have several ranks
 * in one process on a machine with one GPU. This library is preloaded ahead of the CUDA runtime. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for RTLD_NEXT */
#include <dlfcn.h>
#include <stddef.h>

#define REAL(name, ...) ((int (*)(__VA_ARGS__))dlsym(RTLD_NEXT, #name))

int cudaGetDeviceCount(int* count) { return (*count = 4) - 4; }
int cudaSetDevice(void) { return REAL(cudaSetDevice, int)(0); }
int cudaGetDeviceProperties(void* all) { return REAL(cudaGetDeviceProperties, void*, int)(all, 0); }
int cudaGetDeviceProperties_v2(void* all) {
  return REAL(cudaGetDeviceProperties_v2, void*, int)(all, 0);
}

int cudaDeviceGetAttribute(int* value, int name) {
  return REAL(cudaDeviceGetAttribute, int*, int, int)(value, name, 0);
}

/* These two would wait for another rank's collective too, which on separate GPUs they would not.
 * nccl-tests needs only the default stream's work, and frees only a few bytes. */
int cudaFreeHost(void) { return 0; }
int cudaDeviceSynchronize(void) { return REAL(cudaStreamSynchronize, void*)(NULL); }
