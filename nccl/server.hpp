// The process's start-up server. Ranks connect to it over TCP for a *meeting*: each hands in some
// bytes, and once all have come, each gets the bytes of all. No data of a collective goes this way.
#pragma once

#include <array>
#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "nccl/interfaces.hpp"
#include "transports/ucx/wire.hpp"
#include "util/descriptor.hpp"

namespace gpucoll::nccl {

using Secret = std::array<uint64_t, 2>;

/// What a rank sends, ahead of its bytes.
struct Hello {
  Secret secret;
  uint64_t tag;  ///< This names the meeting. A tag of zero can be used only once.
  int index;
  int size;
  /// Messages call the member with index i "rank first + i * stride".
  int first;
  int stride;
  double warn_after;  ///< seconds, or zero for never
  double timeout;
  uint64_t bytes;
};

/// What the server sends, ahead of the members' bytes or of an error's text.
struct Answer {
  uint64_t bytes;
  int failed;
  Error::Kind kind;
};

class Server {
 public:
  /// Starts the server on first use, and again in a child of `fork`. It then runs until the exit.
  static Server& get();

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  /// Lets the holders of a secret meet here.
  void admit(const Secret& secret);
  /// Waits until all members of a meeting that has just ended have been answered, so that this
  /// process cannot exit first.
  void finish_answers() { const std::lock_guard lock(mutex_); }

 private:
  using Clock = std::chrono::steady_clock;
  using Key = std::pair<Secret, uint64_t>;

  struct Visitor {
    Descriptor socket;
    Clock::time_point arrived = Clock::now();
    Bytes received = Bytes(sizeof(Hello));
    size_t done = 0;               ///< the bytes received, and later the bytes sent
    std::optional<Hello> hello{};  ///< This is set once the secret has been checked.
    bool is_member = false;
    std::shared_ptr<const Bytes> answer{};
    bool is_over = false;
  };

  struct Meeting {
    Hello first;
    Clock::time_point begun = Clock::now();
    std::map<int, Visitor*> members{};
    std::shared_ptr<const Bytes> refusal{};  ///< the answer for those who come after the end
  };

  Server();
  void run();
  void accept_visitors();
  void receive(Visitor& visitor);
  void join(Visitor& visitor);
  void fail(Meeting& meeting, Error::Kind kind, const std::string& cause);
  void watch(Meeting& meeting);
  static void send(Visitor& visitor, std::shared_ptr<const Bytes> answer = nullptr);

  const pid_t process_ = getpid();
  Endpoint endpoint_;
  const Descriptor listener_;
  std::mutex mutex_;
  std::vector<Secret> secrets_;
  std::list<Visitor> visitors_;
  std::map<Key, Meeting> meetings_;
};

}  // namespace gpucoll::nccl
