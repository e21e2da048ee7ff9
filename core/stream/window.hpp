// A window of gpucoll.h. Each rank has memory of the same size, and reaches that of its peers
// either through IPC mappings or through NVLS.
#pragma once

#include "core/context/progress.hpp"
#include "core/stream/stream_comm.hpp"

namespace gpucoll {

class Window final : public CollectiveSetup {
 public:
  enum class Source {
    application,
    allocation,
    multicast,  ///< If NVLS cannot be set up, the window has no memory, and its base is zero.
  };

  /// `base` is null unless the memory is the application's.
  Window(const StreamComm& comm, Source source, void* base, uint64_t bytes);

  [[nodiscard]] uintptr_t base() const { return base_; }
  [[nodiscard]] bool holds(const Range& range) const {
    return range.begin >= base_ && range.end <= base_ + bytes_;
  }
  [[nodiscard]] bool overlaps(const Range& range) const {
    return range.begin < base_ + bytes_ && base_ < range.end;
  }
  /// Returns false if the window's memory behind `range` has been freed, and `home` is a new
  /// allocation there.
  [[nodiscard]] bool lies_in(const Allocation& home, const Range& range) const;

  [[nodiscard]] bool mapped() const { return !views_.empty(); }
  /// Returns what to add to an address in the window to get the same place on another rank of
  /// the node.
  [[nodiscard]] uintptr_t shift_to(int index) const {
    return views_[index] - views_[team_.index()];
  }
  /// Returns null unless the window is bound to a multicast object.
  [[nodiscard]] const MulticastGroup* group() const { return group_.get(); }

 private:
  void describe(CallDescriptor& descriptor) override;
  std::optional<Status> try_set_up(std::span<CallDescriptor* const> descriptors,
                                   Capabilities& capabilities) override;
  std::optional<Status> bind(std::span<CallDescriptor* const> descriptors);
  Status map(std::span<CallDescriptor* const> descriptors);

  const StreamComm& comm_;
  const Source source_;
  uintptr_t base_;
  const uint64_t bytes_;
  Allocation home_;
  std::vector<Allocation> parts_;  ///< The physical allocations of VMM or pool memory, in order.
  Exports::Lease lease_;
  std::vector<Storage> memory_;  ///< The window's own memory, and the mappings of its peers'.
  std::vector<uintptr_t> views_;
  Segment segment_;  ///< This holds the window's `MulticastTable`.
  std::vector<Segment> peers_;
  std::unique_ptr<MulticastGroup> group_;
};

/// Makes a window together with the other ranks, and returns its base. That is zero if NVLS could
/// not be set up for it.
uintptr_t make_window(Progress& progress, StreamComm& comm, Window::Source source, void* base,
                      size_t bytes);
/// Waits for the communicator's stream calls, and releases the window that begins at `base`.
void release_window(StreamComm& comm, const void* base);

}  // namespace gpucoll
