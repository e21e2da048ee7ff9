// A communicator's settings: the parameters, overruled by the keys of its info.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <string>

#include "core/call/services.h"

namespace gpucoll {

class CommConfig {
 public:
  /// It never changes, and lasts as long as the communicator.
  struct Snapshot {
    const gpucoll_settings& settings;
    std::string complaint{};          ///< of a bad value
    uint32_t fingerprint = 0;         ///< of what must be equal on all ranks
    bool has_own_nic_config = false;  ///< it names network devices or a traffic class
  };

  CommConfig(const gpucoll_comm_services& services, void* comm, const gpucoll_settings& defaults)
      : services_(services), comm_(comm), defaults_{defaults} {}

  /// On a thread inside MPI, since the info may have changed.
  const Snapshot& read();

 private:
  struct Own {
    gpucoll_settings settings;
    std::string net_devices;
    Snapshot config{settings};
  };

  const Snapshot& read_keys();

  const gpucoll_comm_services& services_;
  void* comm_;
  const Snapshot defaults_;
  std::atomic<unsigned> epoch_ = 0;
  std::atomic<const Snapshot*> current_ = &defaults_;
  std::mutex mutex_;
  std::list<Own> snapshots_;
};

}  // namespace gpucoll
