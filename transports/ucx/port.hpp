// A port is one proxy's use of one data worker: the proxy's memory as that worker has registered
// it, and the path to each peer. The data worker's lock guards it.
#pragma once

#include "transports/ucx/network.hpp"

namespace gpucoll {

/// The memory that a proxy's transfers read and write.
struct Regions {
  enum Name : uint8_t {
    arena,     ///< the Simple protocol's slots
    mirror,    ///< host memory in which a device slot's data stops, at the same offset
    payloads,  ///< LL data without flags, and then one word that nothing reads
    count
  };

  std::array<Worker::Memory, count> memory{};
  uint64_t arena_id = 0;  ///< no other arena of the job has it
};

/// How chunks travel between a port and one data worker of a peer. Both ends derive `puts` and
/// `most_ungranted_bytes` from the same two announcements.
struct PeerPath {
  /// One of the data worker's UCX workers.
  struct Side {
    Worker* worker;
    std::array<std::shared_ptr<Worker::Registration>, Regions::count> registrations{};
    bool copies = false;  ///< the worker may not touch device slots, and uses the mirror
  };

  Side* out = nullptr;
  Side* in = nullptr;
  uint64_t connection = 0;  ///< of `out`'s worker; zero until this end has something to send
  bool to_fallback = false;
  uint64_t peer = 0;
  uint32_t index = 0;  ///< of the peer's data worker
  /// A larger Simple chunk waits until its receiver has granted it a slot.
  uint32_t most_ungranted_bytes = 0;
  bool puts = false;    ///< such a chunk then goes by a put, and not as a message
  bool copies = false;  ///< as in `Side`, but for both sides
  uint8_t unsynchronized = 0;
  uint64_t arena_id = 0;  ///< the peer's arena that was granted last
  void* key = nullptr;    ///< of that arena
};

class Port {
 public:
  /// `regions` must outlive the port. `index` is the data worker's, out of `count`.
  Port(Network& network, uint64_t proxy_id, const Regions& regions, DataWorker& data_worker,
       uint32_t index, uint32_t count);
  ~Port();

  /// Returns null until the peer has announced itself. The first call announces this end.
  PeerPath* path(uint64_t peer, uint32_t channel);
  void connect(PeerPath& path);
  /// Sets `path.key` for one of the peer's arenas. Returns false if its key has not arrived.
  bool find_key(PeerPath& path, uint64_t arena_id);
  /// Describes part of a region for a transfer. A side registers the whole region on first use.
  Worker::Memory part(PeerPath::Side& side, Regions::Name region, uint64_t offset, uint64_t bytes);

  DataWorker& data_worker;

 private:
  struct Peer {
    std::vector<PeerPath> paths;  ///< one for each of the peer's data workers, once those are known
    bool knows_fallback = false;
  };

  bool choose_workers(PeerPath& path, Peer& peer);
  PeerPath::Side& side_of(Worker& worker);

  Network& network_;
  uint64_t proxy_id_;
  const Regions& regions_;
  Announcement own_;
  std::map<Worker*, PeerPath::Side> sides_;
  std::unordered_map<uint64_t, Peer> peers_;
};

}  // namespace gpucoll
