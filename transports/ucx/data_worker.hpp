// A data worker is a UCX worker, its home worker, together with the chunk queues that it
// progresses.
//
// One data worker keeps an RDMA NIC busy. TCP copies every byte on the CPU, so over TCP the
// channels are spread over several data workers, and all but the first have their own thread. No
// call depends on those threads: while one sleeps, the caller that waits progresses its worker.
//
// The home worker cannot reach every peer. So a data worker makes more UCX workers on demand: one
// for each other rail that it sends to, and one for the peers that have only TCP.
#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "transports/ucx/chunk_queue.hpp"

namespace gpucoll {

class DataWorker {
 public:
  struct Setup {
    WorkerOptions options{};  ///< of the home worker
    bool device_slots = false;
    uint64_t subnet = 0;  ///< a hash of the home NIC's subnet, or zero if that is not known
    std::map<uint64_t, std::string> rails{};  ///< a NIC of this node in each other subnet
  };

  DataWorker(std::unique_ptr<Worker> home, Setup setup, bool has_thread);
  ~DataWorker();

  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] Worker& home() const { return *home_; }
  /// Any thread may call this.
  [[nodiscard]] Worker::Traffic traffic() const;

  /// Whoever uses a UCX worker holds this lock. Chunk queues run with it.
  std::unique_lock<std::mutex> lock();
  /// Returns the worker that sends to a NIC of a subnet.
  Worker& towards(uint64_t subnet);
  /// Returns the worker for TCP.
  Worker& fallback();

  /// Moves a queue from `list` to this worker.
  void take(std::list<ChunkQueue>& list, std::list<ChunkQueue>::iterator queue);
  /// Abandons the queues of a call.
  void drop(const ProxyOp& op);
  /// Progresses the worker if it has queues, unless its own thread is doing so.
  void progress() { advance_if(true); }
  /// Progresses the worker if it has no queues. `Network::drain` says why.
  void drain() { advance_if(false); }

 private:
  void advance_if(bool busy);
  void advance();
  void advance_queues();
  Worker& other(Worker::Role role, const std::string& nic);
  void run();

  const std::unique_ptr<Worker> home_;
  const Setup setup_;
  std::map<std::string, std::unique_ptr<Worker>> others_;  ///< by NIC; TCP's has no name
  mutable std::mutex others_mutex_;  ///< held besides `mutex_` to add one, and alone by `traffic`
  std::set<std::string> failures_;
  /// The bytes that may still be put. Grants and signals wait in the NIC behind all earlier puts,
  /// so those must be few. 800 Gb/s carry the whole budget in 40 microseconds.
  int64_t put_budget_ = 4 * kMiB;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::list<ChunkQueue> queues_;
  std::atomic<bool> busy_ = false;
  std::atomic<int> callers_ = 0;  ///< threads in `lock`, to which the worker's thread yields
  std::atomic<bool> awake_ = false;
  size_t turn_ = 0;  ///< picks the queue that names its awaited peer
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace gpucoll
