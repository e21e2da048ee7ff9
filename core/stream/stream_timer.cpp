#include "core/stream/stream_timer.hpp"

namespace gpucoll {

void StreamTimer::expect(uint32_t label, bool captured, const Measurement& measurement) {
  if (captured) {
    captured_[label] = measurement;
    return;
  }
  launched_.push_back({label, measurement});
  launched_.back().measurement.event.begun_ns = steady_ns();
}

std::optional<TimedRun> StreamTimer::next_run() {
  for (;;) {
    TimedRun& slot = flags_.runs[next_ % StreamFlags::kRuns];
    const auto load = [](uint64_t& word) { return std::atomic_ref(word).load(); };
    const uint64_t label = load(slot.label);
    const auto ahead = static_cast<int32_t>((label >> 32) - next_);
    if (ahead < 0) return std::nullopt;
    if (ahead > 0) {
      // The kernels have lapped this reader. The ring's oldest run follows the one in this slot.
      next_ += ahead - StreamFlags::kRuns + 1;
      continue;
    }
    const TimedRun run{load(slot.begun), load(slot.ended), label};
    const auto lap = static_cast<uint8_t>(next_ / StreamFlags::kRuns + 1);
    if (static_cast<uint8_t>(run.begun) != lap || static_cast<uint8_t>(run.ended) != lap)
      return std::nullopt;
    ++next_;
    return run;
  }
}

/// The GPU's clock has an origin of its own, and drifts. A kernel begins after its launch, and ends
/// before the host sees its times, so the offset is moved whenever it breaks one of those bounds.
void StreamTimer::collect() {
  ended_.clear();
  std::optional<int64_t> least_offset;
  while (const std::optional run = next_run()) {
    const auto label = static_cast<uint32_t>(run->label);
    const auto begun = static_cast<int64_t>(run->begun >> TimedRun::kLapBits);
    if (const auto found = captured_.find(label); found != captured_.end()) {
      ended_.push_back(found->second);
    } else if (const auto own = std::ranges::find(launched_, label, &Expected::label);
               own != launched_.end()) {
      const int64_t bound = ended_.emplace_back(own->measurement).event.begun_ns - begun;
      least_offset = std::max(least_offset.value_or(bound), bound);
      launched_.erase(launched_.begin(), own + 1);
    } else {
      continue;
    }
    ended_.back().event.begun_ns = begun;
    ended_.back().event.ns = (run->ended - run->begun) >> TimedRun::kLapBits;
  }
  if (ended_.empty()) return;

  const TimelineEvent& last = ended_.back().event;
  const int64_t greatest_offset = steady_ns() - last.begun_ns - static_cast<int64_t>(last.ns);
  if (least_offset) offset_ns_ = std::max(offset_ns_.value_or(*least_offset), *least_offset);
  offset_ns_ = std::min(offset_ns_.value_or(greatest_offset), greatest_offset);
  for (Measurement& measurement : ended_) {
    measurement.event.begun_ns += *offset_ns_;
    team_.process().profile().add(team_, measurement);
  }
}

}  // namespace gpucoll
