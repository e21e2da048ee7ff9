// A data worker is a UCX worker together with the chunk queues that it progresses.
//
// One data worker keeps an RDMA NIC busy. TCP copies every byte on the CPU, so over TCP the
// channels are spread over several data workers, and all but the first have their own thread. No
// call depends on those threads: while one sleeps, the caller that waits progresses its worker.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "transports/ucx/chunk_queue.hpp"

namespace gpucoll {

class DataWorker {
 public:
  DataWorker(std::unique_ptr<Worker> worker, bool has_thread);
  ~DataWorker();

  [[nodiscard]] const Bytes& address() const { return worker_->address(); }
  [[nodiscard]] Worker::Traffic traffic() const { return worker_->traffic(); }
  std::shared_ptr<void> register_memory(const Worker::Memory& memory);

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
  std::unique_lock<std::mutex> lock();
  void run();

  const std::unique_ptr<Worker> worker_;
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
