// The proxy thread progresses a proxy for stream calls, whose kernels no caller waits for.
//
// A CUDA graph may launch such a kernel at any time, without calling gpucoll. So a short kernel
// runs first, which writes a job's number to the host flags and waits until the links are ready.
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
    Proxy* proxy;  ///< one of this thread's, to which the flows' links belong
  };

  /// The proxy thread calls this and then exits. The callback must abort the kernels.
  using OnFailure = std::function<void(const std::exception&)>;

  /// The proxy's `NicConfig` must be for streams.
  ProxyThread(Network& network, std::unique_ptr<Proxy> proxy, HostFlags& host_flags,
              OnFailure on_failure);
  /// Finishes the current job, unless the host flags say to abort.
  ~ProxyThread();

  [[nodiscard]] Proxy& proxy() const { return *proxy_; }
  /// Returns a second proxy with the same data workers, which `make` makes on first use.
  Proxy& second_proxy(const std::function<std::unique_ptr<Proxy>()>& make) {
    if (!second_proxy_) second_proxy_ = make();
    return *second_proxy_;
  }

  /// Returns the job's number. Only a `reusable` job may be signalled more than once.
  uint32_t add(Job job, bool reusable);

 private:
  struct Entry {
    Job job;
    bool reusable;
  };

  [[nodiscard]] bool aborted() const;
  void run();
  void serve(uint32_t number);
  void poll_network();
  void idle(std::chrono::steady_clock::duration idle_for);

  Network& network_;
  std::unique_ptr<Proxy> proxy_;
  std::unique_ptr<Proxy> second_proxy_;
  Proxy* serving_ = nullptr;
  HostFlags& host_flags_;
  OnFailure on_failure_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::unordered_map<uint32_t, Entry> jobs_;
  std::map<Bytes, uint32_t> reusable_;  ///< by content, so a repeated capture takes no memory
  uint32_t last_number_ = 0;
  std::chrono::steady_clock::time_point polled_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace gpucoll
