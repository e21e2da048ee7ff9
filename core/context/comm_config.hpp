// A communicator's settings: the parameters, overruled by the keys of its info.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <string>

#include "core/call/services.h"

namespace gpucoll {

class Preferences {
 public:
  /// It never changes, and lasts as long as the communicator.
  struct Edition {
    const gpucoll_settings& settings;
    std::string complaint{};      ///< of a bad value
    uint32_t fingerprint = 0;     ///< of what must be equal on all ranks
    bool has_own_outlet = false;  ///< it names network devices or a traffic class
  };

  Preferences(const gpucoll_comm_services& services, void* comm, const gpucoll_settings& defaults)
      : services_(services), comm_(comm), defaults_{defaults} {}

  /// On a thread inside MPI, since the info may have changed.
  const Edition& read();

 private:
  struct Own {
    gpucoll_settings settings;
    std::string net_devices;
    Edition edition{settings};
  };

  const Edition& read_keys();

  const gpucoll_comm_services& services_;
  void* comm_;
  const Edition defaults_;
  std::atomic<unsigned> epoch_ = 0;
  std::atomic<const Edition*> current_ = &defaults_;
  std::mutex mutex_;
  std::list<Own> editions_;
};

}  // namespace gpucoll
