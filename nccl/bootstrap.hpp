// Lets the ranks that hold one unique id find each other, and exchange a few bytes, without MPI.
#pragma once

#include <stop_token>

#include "include/gpucoll/nccl.h"
#include "nccl/server.hpp"
#include "util/settings.h"

namespace gpucoll::nccl {

/// The contents of an `ncclUniqueId`.
struct UniqueId {
  uint64_t magic;
  uint64_t job;  ///< a random name for the job, which unlike the secret may be shown
  Secret secret;
  Endpoint server;

  /// Makes an id whose ranks will meet at this process's server.
  static ncclUniqueId make();
  /// Throws unless `make` has made the id.
  static UniqueId read(const ncclUniqueId& id);
};

class Bootstrap {
 public:
  /// What all ranks learn about each other in their first meeting.
  struct Member {
    uint64_t host;
    uint64_t build;
    Endpoint server;
  };

  /// Waits for all ranks. Those with the same `host` are on one node, and all need one `build`.
  Bootstrap(const UniqueId& id, int rank, int size, uint64_t host, uint64_t build,
            const gpucoll_settings& settings, const std::stop_token& stop);

  [[nodiscard]] std::span<const Member> members() const { return members_; }

  /// Returns the bytes of some ranks, in the order of `ranks`. Each of them must give the same
  /// `ranks` and `tag`, and its own place in `ranks` as `index`.
  [[nodiscard]] std::vector<Bytes> allgather(std::span<const int> ranks, int index, uint64_t tag,
                                             std::span<const std::byte> own,
                                             const std::stop_token& stop) const;
  void stop_warning() { hello_.warn_after = 0; }

 private:
  Hello hello_{};
  std::vector<Member> members_;
};

}  // namespace gpucoll::nccl
