// What all of a process's teams and calls share.
#pragma once

#include <mutex>

#include "core/agree/internode_vote.hpp"
#include "core/context/address_book.hpp"
#include "core/context/device_context.hpp"
#include "core/context/periodic_checks.hpp"
#include "core/context/statistics.hpp"
#include "core/tuning/rules.hpp"

namespace gpucoll {

/// The MPI error code for an exception.
int error_code(const gpucoll_services& services, const std::exception& error);

/// What a tool in this process has set, and what it is shown. See `ToolHooks`.
struct ToolState {
  std::optional<Override> forced;  ///< in place of the parameters' and the tuning file's
  SelectionKey last_key;
  Route last_route;
  const char* multicast_obstacle;  ///< see `NodeMap`
  std::string messages;
};

class Process {
 public:
  Process(const gpucoll_services& services, const gpucoll_settings& settings,
          const gpucoll_job& job);

  [[nodiscard]] Call describe(const Shape& shape, const gpucoll_args& args) const {
    return {services, op_registry, backend.get(), shape, args};
  }
  /// Whether a call's rank agrees on it with the others. If not, it goes to the stock component
  /// at once. A rank with nothing to move cannot tell what the others hold, so it takes part if
  /// there is any sign that the job uses device buffers.
  [[nodiscard]] bool takes_part(const Call& call) const;
  /// Says what went wrong, and returns the MPI error code for it.
  [[nodiscard]] int report(const std::exception& error) const;

  const gpucoll_services& services;
  const gpucoll_settings& settings;
  const gpucoll_job job;
  const std::unique_ptr<Backend> backend;  ///< null on a machine without a GPU driver
  const Rules rules;
  OpRegistry op_registry;
  Statistics statistics;
  PeriodicChecks periodic_checks;  ///< they look with the mutex

  /// Guards all below, and every endpoint, sequence and operation. It is never held across a call
  /// that may run Open MPI's progress.
  std::mutex mutex;

  /// Made on first use, and again after the application has reset the device.
  std::shared_ptr<DeviceContext> device_context(const Allocation& home);
  /// The same, with a warning and null in place of an exception.
  std::shared_ptr<DeviceContext> try_device_context(const Allocation& home);
  /// Loads an endpoint's kernels unless they are loaded, and reports it if that stalls.
  void load_kernels(DeviceContext& device_context) const;
  /// The same, with a warning and no in place of an exception.
  bool try_to_load_kernels(DeviceContext& device_context);
  /// Has later calls make a new one, with new links.
  void poison(const std::shared_ptr<DeviceContext>& device_context);
  const Topology& topology();
  Exports& exports() { return *exports_; }
  /// Gives up what is no longer needed. Returns whether `reclaim` has work.
  bool collect_garbage();
  /// Releases what could not be released without waiting, if the GPU is idle now. It needs a thread
  /// of the application's: see `Device::reclaim`.
  void reclaim();

  /// Says what has not been said about that subject, by this process.
  void say_once(const std::string& subject, const std::string& message);

  /// Says, once, that a call is staged for want of memory.
  void warn_of_shortage(const std::string& cause);

  /// Says, once, why this process has no network although it should. A job without device buffers
  /// never hears of that.
  void explain_missing_network();

  /// Advances a group, and says why if it has failed.
  MulticastGroup::State set_up(MulticastGroup& group);

  /// The NUMA node of the first GPU that has used the network. Negative until then.
  [[nodiscard]] int network_numa() const;

  ShmControl control;
  std::string network_failure;
  /// Null in a job on one node, and without a backend or UCX.
  const std::unique_ptr<Network> network;
  std::optional<VoteInbox> vote_inbox;  ///< if there is a network
  AddressBook addresses;
  std::optional<ToolState> tool_state;
  Plan plan;                                ///< reused, so that planning does not allocate
  Status warned_of = Status::no_zero_copy;  ///< the worst fallback that needs no further warning

 private:
  Site site_of(const DeviceInfo& device);
  void warn_of_missing_kernels(const Error& cause);

  std::unordered_set<std::string> said_;
  std::optional<Topology> topology_;
  std::unique_ptr<Exports> exports_;
  std::map<uintptr_t, std::shared_ptr<DeviceContext>> device_contexts_;
  /// Kept until no call uses them, and they can be freed without waiting.
  std::vector<std::shared_ptr<DeviceContext>> poisoned_;
};

}  // namespace gpucoll
