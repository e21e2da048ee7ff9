// What an `ncclComm_t` stands for. Whatever waits for other ranks runs as a *task* on a thread of
// its own, so that one thread can drive several ranks, and a nonblocking call can return. A
// communicator's tasks run in order, and its set-up is the first. All methods are thread-safe.
#pragma once

#include "core/stream/stream_comm.hpp"
#include "nccl/job.hpp"

namespace gpucoll::nccl {

using Completion = std::shared_future<void>;

class Communicator {
 public:
  /// Finds a new communicator's place, and gives up if it is asked to stop.
  using FindPlace = std::function<Place(const std::stop_token&)>;

  /// Starts the set-up.
  Communicator(const Config& config, const FindPlace& find_place);
  /// Waits for the tasks and for this rank's stream calls.
  ~Communicator();

  [[nodiscard]] const Config& config() const { return handle_.config; }
  [[nodiscard]] const Completion& setup() const { return setup_; }
  [[nodiscard]] Completion last_task() const;
  Completion start_task(std::function<void()> work);

  // These wait for the set-up, and throw if it has failed.
  [[nodiscard]] Job& job() const;
  [[nodiscard]] const std::shared_ptr<Team>& team() const;
  [[nodiscard]] StreamComm& stream_comm() const { return *team()->stream_comm(); }

  // These start a task, and return how the new communicator finds its place.
  FindPlace split(int color, int key);
  FindPlace shrink(std::span<const int> excluded);
  /// Returns whether a new communicator could share this one's links.
  [[nodiscard]] bool can_share() const;

  /// Returns false while a task runs. Throws the asynchronous error, if there is one.
  [[nodiscard]] bool is_settled() const;
  /// Throws if the communicator takes no more calls.
  void check_open() const;
  Completion finalize();
  /// Ends the stream calls, but leaves the communicator fit for `split` and `shrink`.
  void revoke();
  /// Ends the stream calls and the tasks.
  void abort() { stop_.request_stop(); }

  /// Only a `symmetric` window is made together with the other ranks, and allows zero-copy.
  ncclWindow_t add_window(void* base, size_t bytes, bool symmetric);
  [[nodiscard]] void* base_of(ncclWindow_t window) const;
  void remove_window(ncclWindow_t window);

 private:
  struct Registration {
    void* base;
    bool is_mapped = false;
  };

  void set_up(const FindPlace& find_place);
  FindPlace start_child(std::function<std::vector<int>()> choose_ranks);
  [[nodiscard]] std::shared_ptr<Registration> find_window(ncclWindow_t window) const;

  // The set-up writes these three.
  CommHandle handle_;
  std::shared_ptr<Team> team_;
  std::optional<std::stop_callback<std::function<void()>>> on_abort_;

  // Only tasks use these two.
  uint64_t splits_ = 0;
  std::map<uint64_t, uint64_t> children_;  ///< how many there have been, for each list of members

  std::stop_source stop_;
  std::atomic<bool> finalized_ = false;
  std::atomic<bool> revoked_ = false;
  mutable std::mutex mutex_;
  Completion last_task_;
  std::map<ncclWindow_t, std::shared_ptr<Registration>> windows_;
  const Completion setup_;
};

}  // namespace gpucoll::nccl
