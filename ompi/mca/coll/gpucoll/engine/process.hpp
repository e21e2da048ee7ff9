// What all of a process's teams and calls share.
#pragma once

#include <mutex>

#include "engine/address_book.hpp"
#include "engine/endpoint.hpp"
#include "engine/referendum.hpp"
#include "engine/sentries.hpp"
#include "engine/statistics.hpp"
#include "tuning/rules.hpp"

namespace gpucoll {

/// The MPI error code for an exception.
int error_code(const gpucoll_services& services, const std::exception& error);

/// What a tool in this process has set, and what it is shown. See `Console`.
struct Overrides {
  std::optional<Wish> wish;  ///< in place of the parameters' and the tuning file's
  Situation last_situation;
  Route last_route;
  const char* multicast_obstacle;  ///< see `Roster`
  std::string messages;
};

class Process {
 public:
  Process(const gpucoll_services& services, const gpucoll_settings& settings,
          const gpucoll_job& job);

  [[nodiscard]] Call describe(const Shape& shape, const gpucoll_args& args) const {
    return {services, catalogue, backend.get(), shape, args};
  }
  /// Says what went wrong, and returns the MPI error code for it.
  [[nodiscard]] int report(const std::exception& error) const;

  const gpucoll_services& services;
  const gpucoll_settings& settings;
  const gpucoll_job job;
  const std::unique_ptr<Backend> backend;  ///< null on a machine without a GPU driver
  const Rules rules;
  Catalogue catalogue;
  Statistics statistics;
  Sentries sentries;  ///< they look with the mutex

  /// Guards all below, and every endpoint, lane and operation. It is never held across a call that
  /// may run Open MPI's progress.
  std::mutex mutex;

  /// Made on first use, and again after the application has reset the device.
  std::shared_ptr<Endpoint> endpoint(const Allocation& home);
  /// Has later calls make a new one, with new links.
  void condemn(const std::shared_ptr<Endpoint>& endpoint);
  [[nodiscard]] bool has_endpoints() const { return !endpoints_.empty() || !condemned_.empty(); }
  const Topology& topology();
  Exports& exports() { return *exports_; }
  void tidy(std::vector<Storage>& garbage);

  /// Says what has not been said about that subject, by this process.
  void say_once(const std::string& subject, const std::string& message);

  /// Says, once, that a call is staged for want of memory.
  void warn_of_shortage(const std::string& cause);

  /// Advances a group, and says why if it has failed.
  MulticastGroup::State set_up(MulticastGroup& group);

  /// The NUMA node of the first GPU that has used the network. Negative until then.
  [[nodiscard]] int network_numa() const;

  Board board;
  const std::unique_ptr<Network> network;  ///< null in a job on one node, or without UCX
  std::optional<BallotBox> ballot_box;     ///< if there is a network
  AddressBook addresses;
  std::optional<Overrides> overrides;
  Plan plan;                                  ///< reused, so that planning does not allocate
  Verdict warned_of = Verdict::no_zero_copy;  ///< the worst fallback that needs no further warning

 private:
  Site site_of(const DeviceInfo& device);

  std::unordered_set<std::string> said_;
  std::optional<Topology> topology_;
  std::unique_ptr<Exports> exports_;
  std::map<uintptr_t, std::shared_ptr<Endpoint>> endpoints_;
  /// Kept, since peers and UCX may still be using their slots.
  std::vector<std::shared_ptr<Endpoint>> condemned_;
};

}  // namespace gpucoll
