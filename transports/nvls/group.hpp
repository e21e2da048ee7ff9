// A multicast group: some device contexts of a node, and the NVLS buffer that their teams share.
//
// Binding blocks until every device has been added, so one member's failure could hang the rest.
// Set-up therefore runs in stages. A member begins a stage only after all members have published,
// in shared memory, that they passed the previous stage. No function here waits for a peer.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "transports/nvls/object.hpp"
#include "transports/nvls/self_test.hpp"
#include "util/error.hpp"

namespace gpucoll {

/// An append-only table in shared memory, with a device context's set-up stage in each group.
struct MulticastTable {
  /// Each group takes an NVLS buffer, and one of the switch's few multicast slots.
  static constexpr int kCapacity = 4;

  enum class Stage : uint8_t {
    begun,
    opened,
    created,
    joined,
    bound,
    filled,
    reduced,
    tested,
    failed,
    abandoned,  ///< because another member has failed
  };

  struct Entry {
    std::atomic<uint64_t> group;
    std::atomic<Stage> stage;
    IpcHandle address;
  };

  Entry entries[kCapacity];
};

class MulticastGroup {
 public:
  enum class State { pending, ready, failed };

  /// All members pass the same `key`, and the same `members` in the same order. `own` is one of
  /// `members`. If `make` throws, the group fails.
  MulticastGroup(Device& device, const std::function<std::unique_ptr<MulticastObject>()>& make,
                 uint64_t key, MulticastTable& own, std::vector<const MulticastTable*> members);

  /// Runs the stages that can run now. All members end in the same state.
  State advance();

  /// Returns the NVLS buffer's description in device memory, once the group is ready.
  [[nodiscard]] NvlsHandle nvls_buffer() const;
  /// Returns the host's copy of that description.
  [[nodiscard]] const NvlsBuffer& views() const { return views_; }
  /// Returns why set-up failed. The text is empty on all members but the first that failed.
  [[nodiscard]] const std::string& error_message() const { return error_message_; }

 private:
  using Stage = MulticastTable::Stage;

  [[nodiscard]] const MulticastTable::Entry* entry_of(int member) const;
  [[nodiscard]] Stage stage_of(int member) const;
  [[nodiscard]] std::vector<IpcHandle> addresses() const;
  void run(Stage stage);
  void reach(Stage stage);
  void fail(const Error& error);
  State tear_down(const std::vector<Stage>& stages);

  Device& device_;
  std::unique_ptr<MulticastObject> object_;
  uint64_t key_;
  std::vector<const MulticastTable*> members_;
  int index_;
  MulticastTable::Entry* entry_ = nullptr;  ///< null if the table was full
  NvlsBuffer views_{};
  Storage nvls_buffer_;
  std::optional<NvlsSelfTest> test_;
  State state_ = State::pending;
  std::string error_message_;
};

}  // namespace gpucoll
