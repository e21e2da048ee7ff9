// What all of a process's teams and calls share.
#pragma once

#include <mutex>

#include "engine/endpoint.hpp"
#include "engine/statistics.hpp"
#include "tuning/route.hpp"

namespace gpucoll {

class Process {
 public:
  Process(const gpucoll_services& services, const gpucoll_settings& settings,
          const gpucoll_job& job);

  /// Counts a call that has run on kernels.
  void count(const gpucoll_args& args, uint64_t bytes, const Route& route);
  /// Counts a call that has run on a stock component.
  void count(const gpucoll_args& args, uint64_t bytes, bool staged);
  /// Says what went wrong, and returns the MPI error code for it.
  [[nodiscard]] int report(const std::exception& error) const;

  const gpucoll_services& services;
  const gpucoll_settings& settings;
  const gpucoll_job job;
  const std::unique_ptr<Backend> backend;  ///< null on a machine without a GPU driver
  Statistics statistics;

  /// Guards all below, and every endpoint, lane and operation. It is never held across a call that
  /// may run Open MPI's progress.
  std::mutex mutex;

  /// Made on first use, and again after the application has reset the device.
  std::shared_ptr<Endpoint> endpoint(const Allocation& home);
  [[nodiscard]] bool has_endpoints() const { return !endpoints_.empty(); }
  Exports& exports() { return *exports_; }
  void tidy(std::vector<Storage>& garbage);

  Board board;
  Plan plan;                                  ///< reused, so that planning does not allocate
  Verdict warned_of = Verdict::no_zero_copy;  ///< the worst fallback that needs no further warning

 private:
  std::unique_ptr<Exports> exports_;
  std::map<uintptr_t, std::shared_ptr<Endpoint>> endpoints_;
};

}  // namespace gpucoll
