#include "core/context/message_links.hpp"

#include <algorithm>

#include "core/tuning/route.hpp"
#include "transports/ucx/flow.hpp"

namespace gpucoll {

const Link& MessageLinks::link(int position, bool with_credits) {
  for (size_t index = 0;; ++index) {
    const End& end =
        index < ends_.size() ? ends_[index] : ends_.emplace_back(make_end(with_credits));
    if ((end.device_counters == nullptr) == with_credits && position-- == 0) return end.link;
  }
}

MessageLinks::End MessageLinks::make_end(bool with_credits) {
  constexpr uint64_t kSlotBytes = 2 * fifo_bytes(1, kLlSlotBytes);
  std::array<ChannelEnd, 2> first{};
  End end{device_.allocate_pinned(kSlotBytes + sizeof first),
          with_credits ? nullptr : device_.allocate(sizeof first),
          {}};
  std::fill_n(end.pinned.get(), kSlotBytes + sizeof first, std::byte{});
  std::byte* counters = end.pinned.get() + kSlotBytes;
  if (!with_credits) {
    counters = end.device_counters.get();
    first[0].freed[static_cast<int>(Protocol::ll)] = UINT64_MAX / 2;
    const Copy2d copy{reinterpret_cast<uintptr_t>(counters),
                      reinterpret_cast<uintptr_t>(first.data()), sizeof first};
    device_.copy_now({&copy, 1});
  }
  end.link =
      lay_out_link(reinterpret_cast<ChannelEnd*>(counters), end.pinned.get(), 1, kLlSlotBytes);
  return end;
}

MessageLinks::End& MessageLinks::end_of(const Link& link) {
  return *std::ranges::find(ends_, link.local, [](const End& end) { return end.link.local; });
}

uintptr_t MessageLinks::backup() {
  if (!backup_) backup_ = device_.allocate(kMaxSpeculativeBytes);
  return reinterpret_cast<uintptr_t>(backup_.get());
}

}  // namespace gpucoll
