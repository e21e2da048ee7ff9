// Stands in for UCX in a build without it.

#include "transports/ucx/worker.hpp"

namespace gpucoll {

std::unique_ptr<Worker> make_worker(Worker::Role /*role*/, const WorkerOptions& /*options*/) {
  return nullptr;
}

}  // namespace gpucoll
