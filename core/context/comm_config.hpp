// A communicator's settings: the MCA parameters, overridden by the communicator's info keys.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <string>

#include "core/call/services.h"

namespace gpucoll {

class CommConfig {
 public:
  /// A snapshot is immutable, and lives as long as the communicator.
  struct Snapshot {
    const gpucoll_settings& settings;
    std::string error_message{};      ///< the error message, if a key has a bad value
    uint32_t fingerprint = 0;         ///< a hash of the settings that all ranks must share
    bool has_own_nic_config = false;  ///< the keys set network devices or a traffic class
  };

  CommConfig(const gpucoll_comm_services& services, void* comm, const gpucoll_settings& defaults)
      : services_(services), comm_(comm), defaults_{defaults} {}

  /// Returns the current settings. It may read the info object, so it needs a thread inside MPI.
  const Snapshot& read();

 private:
  struct Stored {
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
  std::list<Stored> snapshots_;
};

}  // namespace gpucoll
