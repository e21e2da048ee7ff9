// A region: what gpucoll.h calls a window. Each rank has memory of the same size, and reaches the
// others' either through mappings or through the switch.
#pragma once

#include "core/stream/stream_comm.hpp"

namespace gpucoll {

class Window final : public CollectiveSetup {
 public:
  enum class Source {
    application,
    allocation,
    multicast,  ///< if that fails, the region has no memory
  };

  /// `base` is null unless it is the application's.
  Window(Process& process, const StreamComm& stream_comm, Source source, void* base,
         uint64_t bytes);

  [[nodiscard]] uintptr_t base() const { return base_; }
  [[nodiscard]] bool holds(const Range& range) const {
    return range.begin >= base_ && range.end <= base_ + bytes_;
  }
  [[nodiscard]] bool overlaps(const Range& range) const {
    return range.begin < base_ + bytes_ && base_ < range.end;
  }
  /// Whether the allocation that is at its address now is still its own.
  [[nodiscard]] bool lies_in(const Allocation& home) const {
    return source_ != Source::application || home.id == home_.id;
  }

  [[nodiscard]] bool mapped() const { return !views_.empty(); }
  /// What to add to a kernel's address in it, to get the same place on a rank.
  [[nodiscard]] uintptr_t shift_to(int rank) const { return views_[rank] - views_[team_.rank()]; }
  /// Null unless it is bound to the switch.
  [[nodiscard]] const MulticastGroup* group() const { return group_.get(); }

 private:
  void describe(CallDescriptor& descriptor) override;
  std::optional<Status> attempt(std::span<CallDescriptor* const> descriptors,
                                Capabilities& capabilities) override;
  void conclude(const Capabilities& /*terms*/) override {}
  std::optional<Status> bind(std::span<CallDescriptor* const> descriptors);
  Status map(std::span<CallDescriptor* const> descriptors);

  const StreamComm& stream_comm_;
  const Source source_;
  uintptr_t base_;
  const uint64_t bytes_;
  Allocation home_;
  Exports::Lease lease_;
  std::vector<Storage> memory_;  ///< its own, and the mappings
  std::vector<uintptr_t> views_;
  Segment segment_;  ///< holds its `Memberships`
  std::vector<Segment> peers_;
  std::unique_ptr<MulticastGroup> group_;
};

}  // namespace gpucoll
