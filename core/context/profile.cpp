#include "core/context/profile.hpp"

#include "core/context/team.hpp"

namespace gpucoll {
namespace {

template <size_t kSize>
void copy_text(char (&to)[kSize], std::string_view text) {
  to[text.copy(to, kSize - 1)] = '\0';
}

/// Returns whether no rank can finish such a call before all ranks have started it. A request does
/// not count, since its time depends on when the application completes it.
bool waits_for_all(const CallKind& kind) {
  constexpr std::array kCollectives = {
      coll_allgather,      coll_allgatherv,           coll_allreduce, coll_alltoall,
      coll_reduce_scatter, coll_reduce_scatter_block, coll_barrier};
  return kind.part == CallKind::Part::collective &&
         (kind.form == GPUCOLL_BLOCKING || kind.form == GPUCOLL_ON_STREAM) &&
         std::ranges::count(kCollectives, kind.collective) > 0;
}

}  // namespace

Profile::Profile(const ShmControl& control, const gpucoll_settings& settings,
                 const gpucoll_job& job)
    : keeps_events_(settings.trace_file != nullptr) {
  if (!wants_report(settings) || !control.has_segment()) return;
  table_ = &control.own().profile;
  ProfileTable::Header& header = table_->header;
  copy_text(header.host, job.host);
  header.opened_ns = steady_ns();
  header.wall_clock_ns =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1) -
      header.opened_ns;
}

void Profile::describe_route(Measurement& measurement, const Route& route, const NodeMap& node_map,
                             const Capabilities& capabilities) const {
  measurement.event.has_route = true;
  measurement.event.algorithm = route.algorithm;
  measurement.event.protocol = route.protocol;
  const bool has_neighbors = node_map.peer_infos().size() > 1;
  const bool uses_ucx = route.spans_nodes && !capabilities.links.through_pml;
  const bool has_rdma = capabilities.links.nic_rate > 0;
  // Only long messages would have been zero-copy, or have had their slots in device memory.
  const bool is_long = route.protocol == Protocol::simple;
  measurement.add(SlowPath::time_sliced, node_map.sharing().time_sliced());
  measurement.add(
      SlowPath::pinned_links,
      has_neighbors && (capabilities.fallback >= Status::no_peer_memory || !node_map.all_near()));
  measurement.add(SlowPath::no_zero_copy, is_long && capabilities.fallback == Status::no_zero_copy);
  measurement.add(SlowPath::no_nvls, is_long && has_neighbors && lacks_nvls && !route.multicasts());
  measurement.add(SlowPath::tcp, uses_ucx && !has_rdma);
  measurement.add(SlowPath::no_gdr, is_long && uses_ucx && has_rdma && lacks_gdr);
}

void Profile::add(const Team& team, const Measurement& measurement) {
  const TimelineEvent& event = measurement.event;
  const std::lock_guard lock(mutex_);
  Entry* entry = find(team, measurement.kind);
  if (entry == nullptr) {
    table_->header.uncounted += event.calls;
    return;
  }
  CallTotals& totals = table_->totals[entry->index];
  totals.calls += event.calls;
  totals.bytes += event.bytes;
  totals.ns += event.ns;
  add_wait(*entry, totals, measurement);
  for (size_t path = 0; measurement.slow_paths.any() && path < totals.slow_calls.size(); ++path)
    totals.slow_calls[path] += measurement.slow_paths[path] ? event.calls : 0;
  if (!keeps_events_) return;
  TimelineEvent& kept = table_->events[table_->header.events % ProfileTable::kEvents] = event;
  kept.totals = entry->index;
  ++table_->header.events;
}

/// Returns null if the table is full.
Profile::Entry* Profile::find(const Team& team, const CallKind& kind) {
  const std::string_view name = team.process().services.comm.name(team.handle());
  Communicator& communicator = communicators_[team.key()];
  if (std::exchange(communicator.incarnation, team.incarnation()) != team.incarnation() &&
      (communicator.id == 0 || communicator.name != name))
    communicator.id = team.incarnation();
  // The application may name a communicator after its first call.
  if (communicator.name != name) {
    communicator.name = name;
    for (CallTotals& totals : std::span(table_->totals, entries_.size())) {
      if (totals.communicator == communicator.id) copy_text(totals.name, name);
    }
  }

  const uint64_t key = communicator.id ^ std::bit_cast<uint32_t>(kind);
  if (const auto found = entries_.find(key); found != entries_.end()) return &found->second;
  const auto index = static_cast<uint16_t>(entries_.size());
  if (index == ProfileTable::kTotals) return nullptr;
  CallTotals& totals = table_->totals[index];
  totals.communicator = communicator.id;
  copy_text(totals.name, name);
  totals.ranks = team.size();
  totals.kind = kind;
  table_->totals_count.store(index + 1, std::memory_order_release);  // pairs with `read_profile`
  return &entries_.emplace(key, Entry{index}).first->second;
}

/// Even among punctual ranks a call waits for its vote to travel or, without a vote, for its data.
/// The floor is the part of the time that this can explain.
void Profile::add_wait(Entry& entry, CallTotals& totals, const Measurement& measurement) {
  constexpr uint64_t kLatencyNs = 100'000;
  constexpr size_t kMaxSizes = 1024;
  const TimelineEvent& event = measurement.event;
  if (measurement.has_voted) {
    totals.has_waits = true;
    totals.wait_ns += event.wait_ns;
    totals.floor_ns += std::min(event.wait_ns, kLatencyNs);
  } else if (waits_for_all(measurement.kind)) {
    if (entry.fastest_ns.size() == kMaxSizes) entry.fastest_ns.clear();
    uint64_t& fastest = entry.fastest_ns.try_emplace(event.bytes, event.ns).first->second;
    fastest = std::min(fastest, event.ns);
    totals.has_waits = totals.estimates = true;
    totals.wait_ns += event.ns;
    totals.floor_ns += std::min(event.ns, fastest + kLatencyNs);
  }
}

}  // namespace gpucoll
