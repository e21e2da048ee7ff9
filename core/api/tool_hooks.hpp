// Lets a tool force routes and observe them, in the gpucoll that Open MPI has loaded into its
// process.
#pragma once

#include "core/mpi/engine.hpp"

namespace gpucoll {

/// Returns the engine that the component has opened, or null.
Engine* component_engine();
/// Prints the lines of coll_gpucoll_stats.
void print_statistics(Process& process);

class ToolHooks {
 public:
  /// Needs MPI_Init to have been called.
  ToolHooks() : process_(find()) {
    const std::lock_guard lock(process_.mutex);
    process_.tool_state().emplace();
  }

  [[nodiscard]] Process& process() const { return process_; }

  /// Overrides the parameters and the tuning file in all later calls. All ranks must force the
  /// same route, while no call is pending.
  void force(const Override& forced) const {
    const std::lock_guard lock(process_.mutex);
    process_.tool_state().value().forced = forced;
  }

  /// Makes a call, and returns how it was routed. The result is empty if it had no route.
  template <class MakeCall>
  std::optional<ToolState> watch(const MakeCall& make_call) const {
    std::unique_lock lock(process_.mutex);
    ToolState& seen = process_.tool_state().value();
    seen.last_key.cluster = nullptr;
    lock.unlock();
    make_call();
    lock.lock();
    return seen.last_key.cluster != nullptr ? std::optional(seen) : std::nullopt;
  }

 private:
  static Process& find() {
    if (component_engine() != nullptr) return component_engine()->process();
    throw Error(
        Error::Kind::usage,
        "Open MPI has not loaded gpucoll. Source its env.sh, and give mpirun --mca coll gpucoll.");
  }

  Process& process_;
};

}  // namespace gpucoll
