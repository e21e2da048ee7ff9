// Replaces worker.cpp in a build without UCX.

#include "transports/ucx/worker.hpp"

namespace gpucoll {

bool puts_device_memory() { return false; }

void set_default_devices(const std::string& /*devices*/) {}

std::unique_ptr<Worker> make_worker(Worker::Role /*role*/, const WorkerOptions& /*options*/) {
  return nullptr;
}

}  // namespace gpucoll
