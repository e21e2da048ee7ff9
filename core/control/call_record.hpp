// The record of a process's last calls. It lies in the control segment, where the peers can read it
// even if its owner is stuck, stopped or dead. Any thread may use it, and none takes a lock.
#pragma once

#include <atomic>
#include <bit>
#include <cstring>

#include "core/call/call.hpp"

namespace gpucoll {

/// What a call is, apart from its arguments.
struct CallKind {
  /// The last two stand for one launch: of sends and receives, or of different collectives.
  enum class Part : uint8_t { collective, send, receive, messages, group };

  gpucoll_collective collective : 8 = coll_allgather;
  gpucoll_form form : 8 = GPUCOLL_BLOCKING;
  Part part = Part::collective;
  bool on_host = false;  ///< The rank has passed no device buffer.

  friend bool operator==(const CallKind&, const CallKind&) = default;

  /// Returns a name such as "iallreduce" or "stream_send".
  [[nodiscard]] std::string name() const {
    constexpr std::array kNames = {"", "stream_send", "stream_recv", "stream_sendrecv",
                                   "stream_group"};
    return part == Part::collective ? name_of(collective, form) : kNames.at(static_cast<int>(part));
  }
};

struct RecordedCall {
  enum class State : uint8_t { captured, queued, started, finished, failed };

  uint64_t team = 0;  ///< The team's incarnation.
  /// Matching calls have the same number, which counts from 1. A graph's launch has none.
  uint64_t number = 0;
  Signature signature{};  ///< A send or a receive has its bytes here, and its peer as the root.
  CallKind kind{};
  uint16_t group = 1;            ///< The number of calls that share this one's launch.
  bool follows_capture = false;  ///< This rank has captured a call of this team in a graph.
  State state = State::started;
};

template <uint64_t kCapacity>
class CallRing {
 public:
  /// Returns the call's index.
  uint64_t append(const RecordedCall& call) {
    const uint64_t index = end_.fetch_add(1, std::memory_order_relaxed);
    Words words{};
    std::memcpy(words.data(), &call, sizeof call);
    Slot& slot = slots_[index % kCapacity];
    // A reader that sees one of the new words then sees this zero, or a later stamp.
    slot.stamp.store(0, std::memory_order_relaxed);
    for (size_t i = 0; i < words.size(); ++i)
      slot.words[i].store(words[i], std::memory_order_release);
    slot.stamp.store(stamp_of(index, call.state), std::memory_order_release);
    return index;
  }

  /// Does nothing if the call has been overwritten.
  void mark(uint64_t index, RecordedCall::State state) {
    std::atomic<uint64_t>& stamp = slots_[index % kCapacity].stamp;
    if (uint64_t old = stamp.load(std::memory_order_relaxed); old >> kStateBits == index + 1)
      stamp.compare_exchange_strong(old, stamp_of(index, state), std::memory_order_relaxed);
  }

  /// Returns nothing if the call is still being written, or has been overwritten. The acquire loads
  /// pair with the stores in `append`.
  [[nodiscard]] std::optional<RecordedCall> read(uint64_t index) const {
    const Slot& slot = slots_[index % kCapacity];
    const uint64_t stamp = slot.stamp.load(std::memory_order_acquire);
    Words words;
    for (size_t i = 0; i < words.size(); ++i)
      words[i] = slot.words[i].load(std::memory_order_acquire);
    if (stamp >> kStateBits != index + 1 ||
        slot.stamp.load(std::memory_order_relaxed) >> kStateBits != index + 1)
      return std::nullopt;
    auto call = std::bit_cast<RecordedCall>(words);
    call.state = static_cast<RecordedCall::State>(static_cast<uint8_t>(stamp));
    return call;
  }

  /// The ring holds the calls from `begin` up to `end`.
  [[nodiscard]] uint64_t end() const { return end_.load(std::memory_order_relaxed); }
  [[nodiscard]] uint64_t begin() const { return std::max(end(), kCapacity) - kCapacity; }

  /// Returns the index of the latest call before `before` that passes a test.
  template <class Test>
  [[nodiscard]] std::optional<uint64_t> find_last(Test test, uint64_t before = UINT64_MAX) const {
    for (uint64_t index = std::min(before, end()); index-- > begin();) {
      if (const std::optional call = read(index); call && test(*call)) return index;
    }
    return std::nullopt;
  }

 private:
  static constexpr int kStateBits = 8;
  using Words = std::array<uint64_t, sizeof(RecordedCall) / sizeof(uint64_t)>;

  struct alignas(64) Slot {
    std::atomic<uint64_t> stamp;
    std::atomic<uint64_t> words[std::tuple_size_v<Words>];
  };

  static uint64_t stamp_of(uint64_t index, RecordedCall::State state) {
    return (index + 1) << kStateBits | static_cast<uint8_t>(state);
  }

  alignas(64) std::atomic<uint64_t> end_;
  Slot slots_[kCapacity];
};

struct CallRecord {
  CallRing<256> mpi_calls;
  /// The peers also compare these calls with their own, so this ring must outlast their intervals.
  CallRing<8192> stream_calls;
};

}  // namespace gpucoll
