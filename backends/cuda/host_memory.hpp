// What can be told of an address without asking the CUDA driver.
#pragma once

namespace gpucoll {

/// Whether an address lies in the program's own data, its heap or this thread's stack. Small host
/// buffers do, and for them the driver's answer would cost as much as the collective.
bool is_plain_host_memory(const void* address);

/// Whether a read of the address by the CPU would fault. This takes a system call.
bool faults_on_host(const void* address);

}  // namespace gpucoll
