#include "core/stream/dispatch.hpp"

#include "core/context/trace.hpp"
#include "core/stream/launch.hpp"
#include "util/log.hpp"

namespace gpucoll {
namespace {

/// One team's orders in a group.
struct Batch {
  std::shared_ptr<Team> team;
  std::vector<const Order*> collectives{};
  std::vector<const Order*> messages{};
  std::vector<UserStream> streams{};
  std::shared_ptr<Track> track{};
};

void find_track(Engine& engine, Batch& batch) {
  batch.team->check_open();
  batch.track = batch.team->track();
  if (!batch.track && batch.collectives.empty()) {
    throw Error(Error::Kind::usage,
                "a send or receive needs a communicator that all ranks have prepared. Call "
                "gpucoll_comm_prepare first.");
  }
  if (!batch.track) batch.track = begin_track(engine, batch.team, batch.collectives[0]->context());
  await_meeting(engine, *batch.track);
  batch.track->check_running();
  const std::string& complaint = batch.team->config.read().complaint;
  if (!complaint.empty()) throw Error(Error::Kind::usage, complaint);
  for (const std::vector<const Order*>* orders : {&batch.collectives, &batch.messages}) {
    for (const Order* order : *orders) {
      if (order->context() == 0 || order->context() == batch.track->context()) continue;
      throw Error(Error::Kind::argument, "a buffer lies on another GPU than the communicator's");
    }
  }
}

/// In an order that all ranks agree on, whatever that of the calls.
std::vector<Batch> sort_out(Engine& engine, std::span<const Order> orders) {
  std::vector<Batch> batches;
  for (const Order& order : orders) {
    const auto found = std::ranges::find(batches, order.team, &Batch::team);
    Batch& batch = found != batches.end() ? *found : batches.emplace_back(Batch{order.team});
    (order.kind == Order::Kind::collective ? batch.collectives : batch.messages).push_back(&order);
    if (std::ranges::count(batch.streams, order.stream) == 0) batch.streams.push_back(order.stream);
  }
  std::ranges::sort(batches, {}, [](const Batch& batch) { return batch.team->key(); });
  for (Batch& batch : batches) find_track(engine, batch);
  return batches;
}

std::vector<Launch> plan(Process& process, const Batch& batch) {
  std::vector<Launch> launches;
  plan_collectives(process, *batch.track, batch.collectives, launches);
  if (!batch.messages.empty()) launches.push_back(plan_messages(*batch.track, batch.messages));
  for (const Launch& launch : launches) {
    if (launch.spilled_body.size() * sizeof(Pack) <= Sequencer::kLongestBodyBytes) continue;
    throw Error(Error::Kind::usage, "a group has too many sends and receives. Split it.");
  }
  return launches;
}

std::string name_of(const Order& order) {
  if (order.kind == Order::Kind::collective)
    return gpucoll::name_of(order.signature.collective, GPUCOLL_ON_STREAM);
  return order.input.empty() ? "stream_recv" : "stream_send";
}

std::string describe(const Launch& launch) {
  const Order& first = *launch.orders[0];
  return launch.orders.size() > 1 ? text("group of ", launch.orders.size())
                                  : text(name_of(first), ' ', first.bytes, " B");
}

void account(const Process& process, Team& team, const Launch& launch) {
  if (process.settings.verbose > 0 && team.rank() == 0)
    say(describe(launch), " on ", team.size(), " ranks: ", launch.route.describe(), team.label());
  team.add(counter_stream_calls, launch.orders.size());
  team.add(counter_stream_launches, 1);
  for (const Order* order : launch.orders) {
    team.count_kernels(order->bytes, launch.route.zero_copy(),
                       [&] { return std::pair(name_of(*order), launch.route.name()); });
  }
}

void run(Process& process, const Batch& batch, std::span<Launch> launches) {
  Track& track = *batch.track;
  Sequencer& sequencer = track.rig().sequencer();
  // The work goes on the first stream. An empty batch joins another stream to it.
  const auto join_others = [&] {
    for (UserStream stream : std::span(batch.streams).subspan(1)) {
      sequencer.begin(stream);
      sequencer.end();
    }
  };
  join_others();
  const bool captured = sequencer.begin(batch.streams[0]);
  for (Launch& launch : launches) {
    const Trace trace([&] { return describe(launch) + batch.team->label(); });
    if (!launch.job.flows.empty())
      sequencer.signal_proxy(track.ferry().add(std::move(launch.job), captured));
    if (launch.program.has_work()) sequencer.launch(launch.program, launch.spilled_body);
    if (!launch.afterwards.empty()) sequencer.copy(launch.afterwards);
    account(process, *batch.team, launch);
  }
  sequencer.end();
  join_others();
}

}  // namespace

std::shared_ptr<Track> begin_track(Engine& engine, const std::shared_ptr<Team>& team,
                                   uintptr_t context) {
  team->check_open();
  if (std::shared_ptr track = team->track()) return track;
  Process& process = engine.process();
  const bool shares =
      team->config.read().settings.share != 0 || team->object() == process.services.world;
  std::unique_lock lock(process.mutex);
  auto track = std::make_shared<Track>(
      process, *team, context != 0 ? context : process.backend->current_context(), shares);
  track->advance();
  lock.unlock();
  team->exchange_track(track);
  engine.add_callback([team, track] { return track->advance(); });
  return track;
}

void await_meeting(Engine& engine, Meeting& meeting) {
  if (!meeting.over()) engine.wait_for([&] { return meeting.advance(); });
  meeting.check();
}

void dispatch(Engine& engine, std::span<const Order> orders) {
  engine.reclaim_if_due();
  const std::vector<Batch> batches = sort_out(engine, orders);
  // Nothing runs unless all can.
  std::vector<std::vector<Launch>> launches;
  for (const Batch& batch : batches) {
    const std::lock_guard lock(batch.track->rig().mutex);
    launches.push_back(plan(engine.process(), batch));
  }
  for (size_t i = 0; i < batches.size(); ++i) {
    const std::lock_guard lock(batches[i].track->rig().mutex);
    try {
      run(engine.process(), batches[i], launches[i]);
    } catch (const Error& error) {
      batches[i].track->rig().fail(error);  // a part of the work may be on the stream
      throw;
    }
  }
}

double estimate(Engine& engine, std::span<const Order> orders) {
  double microseconds = 0;
  for (const Batch& batch : sort_out(engine, orders)) {
    const std::lock_guard lock(batch.track->rig().mutex);
    for (const Launch& launch : plan(engine.process(), batch)) microseconds += launch.estimate();
  }
  return microseconds * 1e-6;
}

}  // namespace gpucoll
