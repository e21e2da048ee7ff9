// A survey reads something from the control segments of many ranks, on any nodes. It needs nothing
// of the ranks themselves, which may be stuck or stopped: one rank of each other node reads that
// node's segments, usually on its progress thread. No function here needs the process's mutex.
#pragma once

#include "core/context/process.hpp"

namespace gpucoll {

struct Question {
  enum class Kind : uint8_t {
    claim,       ///< The answer is `claim(shm, subject)`.
    last_calls,  ///< The answer is `last_calls_of(shm, subject)`.
    is_closed,   ///< The answer is `ProfileTable::closed`.
    profile,     ///< The answer is the table's header, its totals, and the last `subject` events.
    release,     ///< This sets `ProfileTable::released`.
  };

  Kind kind;
  uint64_t subject = 0;
};

/// Returns each rank's answer. It is empty if the rank's address is null, if the rank has gone, or
/// if no further answer has come for the time of `patience`.
std::vector<Bytes> survey(const Process& process, std::span<const Address* const> ranks,
                          const Question& question, std::chrono::milliseconds patience);

/// Answers the questions that have come from other nodes.
void answer_surveys(const Process& process);
/// Waits, and goes on answering questions. Returns false if `done` has not held in time.
bool answer_surveys_until(const Process& process, const std::function<bool()>& done,
                          std::chrono::milliseconds patience);

/// Picks one of many ranks that would print the same thing. Returns true unless somebody has
/// claimed the subject at this segment in the last few seconds.
bool claim(ShmSegment& shm, uint64_t subject);

/// Returns the calls that tell where a rank stands with regard to a team: the last that it has
/// queued, started and finished.
std::vector<RecordedCall> last_calls_of(const ShmSegment& shm, uint64_t team);

/// Reads a field of an answer as an array.
template <class T>
std::vector<T> array_in(std::span<const std::byte> field) {
  std::vector<T> items(field.size() / sizeof(T));
  std::ranges::copy(field.first(items.size() * sizeof(T)),
                    std::as_writable_bytes(std::span(items)).begin());
  return items;
}

}  // namespace gpucoll
