// Stands in for UCX in a build without it.

#include "transports/ucx/worker.hpp"

namespace gpucoll {

std::unique_ptr<Worker> make_worker(Worker::Role /*role*/, const std::string& /*devices*/,
                                    int /*traffic_class*/) {
  return nullptr;
}

}  // namespace gpucoll
