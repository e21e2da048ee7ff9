// A data worker: a UCX worker, and the streams that it moves.
//
// An RDMA NIC does the work itself, and one data worker keeps it busy. TCP copies every byte on the
// CPU, so there the channels are spread over several data workers, all but the first with a thread
// of their own. No call depends on those threads: whoever waits for a data worker turns it while
// its thread sleeps.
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
  DataWorker(const DataWorker&) = delete;
  DataWorker& operator=(const DataWorker&) = delete;

  [[nodiscard]] const Bytes& address() const { return worker_->address(); }
  [[nodiscard]] Worker::Traffic traffic() const { return worker_->traffic(); }
  std::shared_ptr<void> register_memory(const Worker::Memory& memory);

  /// Takes a stream out of a list. One that sends needs the address of the receiver's data worker.
  void take(std::list<ChunkQueue>& list, std::list<ChunkQueue>::iterator stream,
            const Bytes& receiver);
  /// Gives up the streams of a call.
  void drop(const ProxyOp& op);
  /// Moves its streams, unless its thread is doing so.
  void turn() { advance_if(true); }
  /// The same for a data worker that has none. See `Network::drain`.
  void drain() { advance_if(false); }

 private:
  void advance_if(bool loaded);
  void advance();
  std::unique_lock<std::mutex> lock();
  void run();

  const std::unique_ptr<Worker> worker_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::list<ChunkQueue> streams_;
  std::atomic<bool> loaded_ = false;
  std::atomic<int> callers_ = 0;  ///< that wait for the mutex, which the thread then leaves alone
  std::atomic<bool> awake_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace gpucoll
