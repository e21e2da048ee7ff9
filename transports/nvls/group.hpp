// A multicast group: some endpoints of a node, and the window that all their common teams share.
//
// Binding blocks until every device has been added, so one member's failure could hang the rest.
// The set-up therefore goes in stages, and none begins until all have shown, in shared memory, that
// they have passed the one before. Nothing here waits.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "transports/nvls/object.hpp"
#include "transports/nvls/self_test.hpp"
#include "util/error.hpp"

namespace gpucoll {

/// Where an endpoint shows how far it has come in each of its groups. It starts out zero, and only
/// grows.
struct Memberships {
  /// Each takes a window's memory, and one of the switch's few multicast slots.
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
    abandoned,  ///< since another has failed
  };

  struct Entry {
    std::atomic<uint64_t> group;
    std::atomic<Stage> stage;
    MulticastObject::Note note;
  };

  Entry entries[kCapacity];
};

class MulticastGroup {
 public:
  enum class State { pending, ready, failed };

  /// `key` names the group on all of its `members`, which all list in the same order. `own` is one
  /// of them. If `make` throws, the group fails.
  MulticastGroup(Device& device, const std::function<std::unique_ptr<MulticastObject>()>& make,
                 uint64_t key, Memberships& own, std::vector<const Memberships*> members);

  /// All members come to the same end.
  State advance();

  /// In device memory, once it is ready.
  [[nodiscard]] NvlsHandle nvls_buffer() const {
    return {reinterpret_cast<const NvlsBuffer*>(nvls_buffer_.get()), views_.all == 0};
  }
  /// The same, on the host.
  [[nodiscard]] const NvlsBuffer& views() const { return views_; }
  /// Why it has failed. Empty on all members but one.
  [[nodiscard]] const std::string& complaint() const { return complaint_; }

 private:
  using Stage = Memberships::Stage;

  [[nodiscard]] const Memberships::Entry* entry_of(int member) const;
  [[nodiscard]] Stage stage_of(int member) const;
  [[nodiscard]] std::vector<MulticastObject::Note> notes() const;
  void run(Stage stage);
  void reach(Stage stage);
  void fail(const Error& error);
  State wind_up(const std::vector<Stage>& stages);

  Device& device_;
  std::unique_ptr<MulticastObject> object_;
  uint64_t key_;
  std::vector<const Memberships*> members_;
  int index_;
  Memberships::Entry* entry_ = nullptr;  ///< null if there was no room
  NvlsBuffer views_{};
  Storage nvls_buffer_;
  std::optional<NvlsSelfTest> test_;
  State state_ = State::pending;
  std::string complaint_;
};

}  // namespace gpucoll
