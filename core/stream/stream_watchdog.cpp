#include "core/stream/stream_watchdog.hpp"

#include "core/agree/errors.hpp"
#include "core/agree/last_calls.hpp"
#include "core/context/survey.hpp"
#include "core/stream/launch.hpp"

namespace gpucoll {
namespace {

// A label has the low bits of the launch's index in the record, or a hash of a captured launch.
constexpr uint32_t kCapturedLabel = kEndsTimedRun >> 1;
constexpr uint32_t kLabelMask = kCapturedLabel - 1;

RecordedCall recorded_call_of(const StreamOp& op) {
  RecordedCall call{op.team->incarnation(), 0, op.signature, op.call_kind()};
  if (op.kind == StreamOp::Kind::collective) return call;
  call.signature.bytes = op.bytes;
  call.signature.root = (op.input.empty() ? op.output : op.input)[0].peer;
  return call;
}

/// Launches that are alike get one label, so capturing the same calls again takes no memory.
uint32_t captured_label_of(const Launch& launch) {
  uint64_t hash = launch.ops[0]->team->incarnation();
  for (const StreamOp* op : launch.ops) {
    const RecordedCall call = recorded_call_of(*op);
    hash = mix(mix(hash, op->bytes), std::hash<std::string>()(describe_call(call)));
  }
  return kCapturedLabel | (hash >> 1 & kLabelMask);
}

/// Returns whether a rank's last calls show that it has reached a call of its peer's.
bool has_reached(std::span<const RecordedCall> last_calls, const RecordedCall& call) {
  return std::ranges::any_of(last_calls, [&](const RecordedCall& last) {
    if (last.team != call.team || last.kind.form != GPUCOLL_ON_STREAM) return false;
    return last.state == RecordedCall::State::started ||
           (last.state == RecordedCall::State::finished && call.number > 0 &&
            last.kind.part == CallKind::Part::collective && last.number >= call.number);
  });
}

}  // namespace

StreamWatchdog::StreamWatchdog(StreamComm& comm)
    : comm_(comm),
      team_(comm.team()),
      ring_(team_.process().control().own().record.stream_calls),
      flags_(comm.resources().stream_launcher().host_flags()),
      matcher_(team_, comm.tag(StreamResources::kPurposes)) {
  // On shared links, the flags may still tell of another communicator's wait.
  seen_waiting_ = std::atomic_ref(flags_.waiting).load();
  if (team_.process().profile().is_on()) timer_.emplace(team_, flags_);
}

uint32_t StreamWatchdog::record(const Launch& launch, bool captured) {
  constexpr uint64_t kLaunchesPerCollection = 1024;
  const std::lock_guard lock(mutex_);
  uint32_t label = captured ? captured_label_of(launch) : 0;
  for (const StreamOp* op : launch.ops) {
    RecordedCall call = recorded_call_of(*op);
    call.group = std::min<size_t>(launch.ops.size(), UINT16_MAX);
    call.follows_capture = captured || !captured_.empty();
    call.state = captured ? RecordedCall::State::captured : RecordedCall::State::queued;
    if (captured) captured_.try_emplace(label, call);
    matcher_.add(call);
    const uint64_t index = ring_.append(call);
    if (captured) continue;
    recorded_ = index + 1;
    if (op == launch.ops[0]) label = index & kLabelMask;
  }
  const CallKind kind = launch.ops.back()->call_kind();
  if (!captured) team_.publish_last_call(kind.collective, kind.form, kind.part);
  if (!timer_ || !launch.program.has_work()) return label;
  if (++launches_ % kLaunchesPerCollection == 0) timer_->collect();
  timer_->expect(label | kTimedLabel, captured, describe(launch));
  return label | kTimedLabel;
}

Measurement StreamWatchdog::describe(const Launch& launch) const {
  Measurement measurement{launch.ops[0]->call_kind()};
  CallKind& kind = measurement.kind;
  for (const StreamOp* op : launch.ops) {
    if (op->kind == StreamOp::Kind::message) kind.part = CallKind::Part::messages;
    if (op->signature.collective != kind.collective)
      kind = {.form = GPUCOLL_ON_STREAM, .part = CallKind::Part::group};
    measurement.event.bytes += op->bytes;
  }
  measurement.event.calls = launch.ops.size();
  Route route = launch.route;
  route.spans_nodes = !launch.flows.empty();
  Capabilities capabilities{comm_.hardware().links};
  capabilities.links.through_pml = false;
  if (comm_.transport() == TransportKind::shm) capabilities.fallback = Status::no_peer_memory;
  team_.process().profile().describe_route(measurement, route, comm_.node_map(), capabilities);
  measurement.add(SlowPath::no_gdr, route.spans_nodes && route.protocol == Protocol::simple &&
                                        capabilities.links.nic_rate > 0 &&
                                        !comm_.proxy().has_device_slots());
  return measurement;
}

void StreamWatchdog::inspect() {
  follow_wait();
  if (const std::lock_guard lock(mutex_); timer_) timer_->collect();
  if (!wait_) return;
  const Process& process = team_.process();
  const auto has_waited = [&](double seconds) { return seconds > 0 && wait_->seconds >= seconds; };
  if (has_waited(process.settings.timeout)) {
    const std::string stall = describe_wait(process.settings.timeout);
    static_cast<void>(process.report(Timeout(stall)));
    print_last_calls(team_, Occasion::timeout);
    end_wait(RecordedCall::State::failed);
    throw Timeout(stall);
  }
  if (has_waited(process.settings.warn_after) && !std::exchange(wait_->warned, true) &&
      claim(team_.shm(0), comm_.tag(StreamResources::kCollectives))) {
    process.log.print("{}", describe_wait(process.settings.warn_after));
    print_last_calls(team_, Occasion::stall);
  }
}

void StreamWatchdog::check_calls() {
  const std::lock_guard lock(mutex_);
  matcher_.compare();
  if (!matcher_.mismatch()) return;
  const auto& [message, is_certain] = *matcher_.mismatch();
  const Process& process = team_.process();
  if (!std::exchange(has_told_mismatch_, true) &&
      claim(team_.shm(0), comm_.tag(StreamResources::kMessages))) {
    process.log.print(
        "rank {}: {}{}", process.job.rank, message,
        is_certain ? "" : ". That is an error, unless graphs make up the difference.");
    if (is_certain) print_last_calls(team_, Occasion::error);
  }
  if (!is_certain) return;
  comm_.resources().fail(Error(Error::Kind::argument, message));
  throw Error(Error::Kind::argument, message);
}

/// Keeps the states in the record up to date. A wait goes on for as long as its word changes.
void StreamWatchdog::follow_wait() {
  constexpr double kSecondsPerUnit = (1 << StreamFlags::kWaitShift) * 1e-9;
  // Shorter waits are too common to be worth an entry in the record.
  constexpr double kShortestSeconds = 0.05;
  const uint64_t waiting = std::atomic_ref(flags_.waiting).load();
  const uint32_t label = waiting >> 32 & ~kTimedLabel;
  const double seconds = static_cast<uint32_t>(waiting) * kSecondsPerUnit;
  const bool waits = std::exchange(seen_waiting_, waiting) != waiting;
  if (wait_ && (!waits || label != wait_->label)) end_wait(RecordedCall::State::finished);
  if (!wait_ && waits && seconds >= kShortestSeconds) wait_ = begin_wait(label);
  if (wait_) wait_->seconds = seconds;

  // This load pairs with `note_queued`, so the launcher knows of that call.
  const uint64_t queued = queued_.load(std::memory_order_acquire);
  if (wait_ || queued == finished_ || !comm_.resources().stream_launcher().drained()) return;
  finished_ = queued;
  ring_.mark(queued - 1, RecordedCall::State::finished);
}

/// Returns nothing if the kernel belongs to another team, which shares the resources.
std::optional<StreamWatchdog::Wait> StreamWatchdog::begin_wait(uint32_t label) {
  if ((label & kCapturedLabel) != 0) {
    const std::lock_guard lock(mutex_);
    const auto found = captured_.find(label);
    if (found == captured_.end()) return std::nullopt;
    RecordedCall call = found->second;
    call.state = RecordedCall::State::started;
    return Wait{label, ring_.append(call), call};
  }
  const uint64_t end = ring_.end();
  const uint64_t index = end - ((end - label) & kLabelMask);
  // The host may have queued so many calls that the record has lost this one.
  const RecordedCall call = ring_.read(index).value_or(RecordedCall{
      team_.incarnation(), 0, {}, {.form = GPUCOLL_ON_STREAM, .part = CallKind::Part::group}});
  if (call.team != team_.incarnation()) return std::nullopt;
  const auto has_run = [&](const RecordedCall& earlier) {
    return earlier.team == call.team && earlier.state != RecordedCall::State::captured;
  };
  if (const std::optional previous = ring_.find_last(has_run, index))
    ring_.mark(*previous, RecordedCall::State::finished);
  ring_.mark(index, RecordedCall::State::started);
  return Wait{label, index, call};
}

void StreamWatchdog::end_wait(RecordedCall::State state) {
  ring_.mark(wait_->index, state);
  wait_.reset();
}

std::string StreamWatchdog::describe_wait(double seconds) const {
  const RecordedCall& call = wait_->call;
  const bool is_collective = call.kind.part == CallKind::Part::collective;
  Absentees absent;
  for (int index = 0; index < std::ssize(team_.locals()); ++index) {
    const bool takes_part =
        is_collective || (call.group == 1 && team_.locals()[index] == call.signature.root);
    if (takes_part && index != team_.index() &&
        !has_reached(last_calls_of(team_.shm(index), call.team), call))
      absent.indices.push_back(index);
  }
  const char* otherwise = team_.spans_nodes() ? "another node, or a rank that is in another call"
                                              : "a rank that is in another call, or is stopped";
  return describe_stall(describe_call(call), team_, seconds, absent,
                        is_collective ? otherwise : "a peer");
}

void StreamWatchdog::note_failure(bool is_first) {
  if (!wait_) return;
  if (is_first && !team_.is_closed()) print_last_calls(team_, Occasion::error);
  end_wait(RecordedCall::State::failed);
}

/// Another node sends its calls within 100 ms of making them, even if it keeps its communicator.
void StreamWatchdog::close() noexcept try {
  using namespace std::chrono_literals;
  if (wait_) end_wait(RecordedCall::State::finished);
  if (timer_) timer_->collect();
  if (team_.is_closed()) return;
  const Process& process = team_.process();
  const auto is_settled = [&] {
    check_calls();
    return !team_.spans_nodes() ||
           (!matcher_.awaits_other_nodes() && !process.network()->is_sending());
  };
  answer_surveys_until(process, is_settled, 300ms);
} catch (const std::exception&) {
  // A mismatch has been printed, and nobody is left to return it to.
}

}  // namespace gpucoll
