// Moves chunks over Open MPI's point-to-point layer (PML), for fabrics that UCX lacks.
//
// Any thread may queue a transfer, but only a thread inside MPI may call the PML. So transfers wait
// here until such a thread calls `pump`.
//
// The PML has only two tags to spare, and chunks need tags of 64 bits. So a header with the chunk's
// tag precedes each chunk. The n-th header from a peer describes the n-th chunk from that peer.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "backends/device.hpp"
#include "core/call/services.h"

namespace gpucoll {

class PmlMailbox {
 public:
  struct Transfer {
    enum class State { pending, complete, failed, abandoned };

    bool sends;
    uint64_t member;  ///< The process at the other end.
    uint64_t tag;     ///< Transfers with the same member and tag match in order.
    std::span<std::byte> data;
    std::shared_ptr<void> owner;  ///< This keeps `data` alive until the PML has done with it.
    /// The mailbox stores the outcome here. A transfer that is set to `abandoned` is not started.
    std::atomic<State> state = State::pending;
  };

  explicit PmlMailbox(const gpucoll_services& services) : services_(services) {}

  /// A send is complete once its receive has begun, so the PML never buffers more than a FIFO.
  void queue(std::shared_ptr<Transfer> transfer);
  [[nodiscard]] bool is_busy() const { return unfinished_.load(std::memory_order_relaxed) > 0; }
  /// Needs a thread inside MPI, without the process's mutex: the PML may run Open MPI's progress.
  void pump();

  [[nodiscard]] uint64_t sent_chunks() const { return sent_chunks_; }
  [[nodiscard]] uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  struct Started {
    std::shared_ptr<Transfer> transfer;
    void* header;  ///< These two are requests, and become null once they are complete.
    void* chunk;
    bool failed;
  };

  /// What is expected from one peer. Entries with equal tags keep their order.
  struct Inbox {
    std::multimap<uint64_t, std::shared_ptr<Transfer>> receives;  ///< These lack their chunk.
    std::multimap<uint64_t, void*> claimed;  ///< These chunks came before their receive.
    void* request = nullptr;                 ///< The receive of the next header.
    uint64_t header = 0;
    bool has_header = false;
  };

  void start_send(const std::shared_ptr<Transfer>& transfer);
  void start_receive(const std::shared_ptr<Transfer>& transfer, void* claimed);
  void expect(const std::shared_ptr<Transfer>& transfer);
  void read_headers(uint64_t member, Inbox& inbox);
  bool is_over(void*& request, bool& failed) const;
  void finish(Transfer& transfer, bool failed);

  const gpucoll_services& services_;
  std::mutex queue_mutex_;
  std::vector<std::shared_ptr<Transfer>> queued_;
  std::atomic<int> unfinished_ = 0;
  std::atomic<uint64_t> sent_chunks_ = 0;
  std::atomic<uint64_t> sent_bytes_ = 0;
  /// This admits one thread at a time to the members below, and stops recursion.
  std::atomic<bool> pumping_ = false;
  std::list<Started> started_;
  std::map<uint64_t, Inbox> inboxes_;
};

}  // namespace gpucoll
