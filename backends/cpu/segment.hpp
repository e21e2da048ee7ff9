// Memory shared between the processes of a node.
//
// These are System V segments, marked for removal as soon as they exist. Linux still lets the same
// user attach them, and frees them with their last user, even one that was killed. They take no
// file descriptor and no room in /dev/shm.
#pragma once

#include "backends/device.hpp"

namespace gpucoll {

struct Segment {
  int id = -1;
  Storage memory;
  int creator = 0;  ///< once attached: its process id here, or zero if it has none

  /// Zeroed. A page takes memory when it is first touched.
  static Segment create(uint64_t bytes);
  /// Refuses a segment of another user, or one smaller than `bytes`.
  static Segment attach(int id, uint64_t bytes);

  static IpcHandle handle_of(int id);
  static int id_in(const IpcHandle& handle);
};

/// The same kind of memory, for this process alone.
Storage map_private(uint64_t bytes);

}  // namespace gpucoll
