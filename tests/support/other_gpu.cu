// Takes the place of gpucoll's kernels in a test. It is compiled for an old GPU only, so the driver
// finds no code for the one that the test runs on.

extern "C" __global__ void gpucoll_simple() {}
