// The proxy thread: a proxy with a thread of its own, for kernels that no host watches.
//
// A graph may launch one at any time, without a call to gpucoll. So a short kernel ahead of it
// summons the thread by the number of a job, and waits until the links are ready for that.
#pragma once

#include "transports/ucx/proxy.hpp"

namespace gpucoll {

class ProxyThread {
 public:
  /// What one kernel sends and receives.
  struct Job {
    Program program;
    std::vector<Flow> flows;
    uint64_t tag;
  };

  /// Is called on the proxy thread's thread, which then ends. It has to abort the kernels.
  using OnFailure = std::function<void(const std::exception&)>;

  /// The proxy's slots must lie in host memory: see `WorkerOptions::with_cuda`.
  ProxyThread(Network& network, std::unique_ptr<Proxy> proxy, HostFlags& host_flags,
              OnFailure on_failure);
  /// Finishes the job in hand, unless the mailbox says to abort.
  ~ProxyThread();
  ProxyThread(const ProxyThread&) = delete;
  ProxyThread& operator=(const ProxyThread&) = delete;

  [[nodiscard]] Proxy& proxy() const { return *proxy_; }

  /// Returns its number. One that is `kept` may be summoned any number of times, and others once.
  uint32_t add(Job job, bool kept);

 private:
  struct Entry {
    Job job;
    bool kept;
  };

  [[nodiscard]] bool aborted() const;
  void run();
  void serve(uint32_t number);
  void tend();
  void rest(std::chrono::steady_clock::duration idle);

  Network& network_;
  std::unique_ptr<Proxy> proxy_;
  HostFlags& host_flags_;
  OnFailure on_failure_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::unordered_map<uint32_t, Entry> jobs_;
  std::map<Bytes, uint32_t> kept_;  ///< by what they do, so that capturing anew takes no memory
  uint32_t last_number_ = 0;
  std::chrono::steady_clock::time_point tended_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace gpucoll
