// A tool's view into the gpucoll that Open MPI has loaded in its process.
#pragma once

#include "core/mpi/engine.hpp"

namespace gpucoll {

class ToolHooks {
 public:
  /// After MPI_Init.
  ToolHooks() : process_(find()) {
    const std::lock_guard lock(process_.mutex);
    process_.tool_state.emplace();
  }

  [[nodiscard]] Process& process() const { return process_; }

  /// For all later calls, in place of the parameters and the tuning file. All ranks must force the
  /// same, while no call is pending.
  void force(const Override& forced) const {
    const std::lock_guard lock(process_.mutex);
    process_.tool_state.value().forced = forced;
  }

  /// Makes a call, and returns how it was routed. Empty if it was not.
  template <class MakeCall>
  std::optional<ToolState> watch(MakeCall make_call) const {
    std::unique_lock lock(process_.mutex);
    ToolState& seen = process_.tool_state.value();
    seen.last_key.cluster = nullptr;
    lock.unlock();
    make_call();
    lock.lock();
    return seen.last_key.cluster != nullptr ? std::optional(seen) : std::nullopt;
  }

  /// The lines of `Process::say_once`, since the console was made.
  [[nodiscard]] std::string messages() const {
    const std::lock_guard lock(process_.mutex);
    return process_.tool_state.value().messages;
  }

 private:
  static Process& find() {
    if (Engine::instance() != nullptr) return Engine::instance()->process();
    throw Error(
        Error::Kind::usage,
        "Open MPI has not loaded gpucoll. Source its env.sh, and give mpirun --mca coll gpucoll.");
  }

  Process& process_;
};

}  // namespace gpucoll
