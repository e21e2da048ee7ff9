#include "core/stream/dispatch.hpp"

#include "core/context/trace.hpp"
#include "core/stream/launch.hpp"
#include "util/log.hpp"

namespace gpucoll {
namespace {

/// One team's orders in a group.
struct Batch {
  std::shared_ptr<Team> team;
  std::vector<const StreamOp*> collectives{};
  std::vector<const StreamOp*> messages{};
  std::vector<UserStream> streams{};
  std::shared_ptr<StreamComm> stream_comm{};
};

void find_stream_comm(Engine& engine, Batch& batch) {
  batch.team->check_open();
  batch.stream_comm = batch.team->stream_comm();
  if (!batch.stream_comm && batch.collectives.empty()) {
    throw Error(Error::Kind::usage,
                "a send or receive needs a communicator that all ranks have prepared. Call "
                "gpucoll_comm_prepare first.");
  }
  if (!batch.stream_comm)
    batch.stream_comm = begin_stream_comm(engine, batch.team, batch.collectives[0]->context());
  await_setup(engine, *batch.stream_comm);
  batch.stream_comm->check_running();
  const std::string& complaint = batch.team->config.read().complaint;
  if (!complaint.empty()) throw Error(Error::Kind::usage, complaint);
  for (const std::vector<const StreamOp*>* stream_ops : {&batch.collectives, &batch.messages}) {
    for (const StreamOp* stream_op : *stream_ops) {
      if (stream_op->context() == 0 || stream_op->context() == batch.stream_comm->context())
        continue;
      throw Error(Error::Kind::argument, "a buffer lies on another GPU than the communicator's");
    }
  }
}

/// In an order that all ranks agree on, whatever that of the calls.
std::vector<Batch> sort_out(Engine& engine, std::span<const StreamOp> stream_ops) {
  std::vector<Batch> batches;
  for (const StreamOp& stream_op : stream_ops) {
    const auto found = std::ranges::find(batches, stream_op.team, &Batch::team);
    Batch& batch = found != batches.end() ? *found : batches.emplace_back(Batch{stream_op.team});
    (stream_op.kind == StreamOp::Kind::collective ? batch.collectives : batch.messages)
        .push_back(&stream_op);
    if (std::ranges::count(batch.streams, stream_op.stream) == 0)
      batch.streams.push_back(stream_op.stream);
  }
  std::ranges::sort(batches, {}, [](const Batch& batch) { return batch.team->key(); });
  for (Batch& batch : batches) find_stream_comm(engine, batch);
  return batches;
}

std::vector<Launch> plan(Process& process, const Batch& batch) {
  std::vector<Launch> launches;
  plan_collectives(process, *batch.stream_comm, batch.collectives, launches);
  if (!batch.messages.empty())
    launches.push_back(plan_messages(*batch.stream_comm, batch.messages));
  for (const Launch& launch : launches) {
    if (launch.spilled_body.size() * sizeof(Pack) <= StreamLauncher::kLongestBodyBytes) continue;
    throw Error(Error::Kind::usage, "a group has too many sends and receives. Split it.");
  }
  return launches;
}

std::string name_of(const StreamOp& stream_op) {
  if (stream_op.kind == StreamOp::Kind::collective)
    return gpucoll::name_of(stream_op.signature.collective, GPUCOLL_ON_STREAM);
  return stream_op.input.empty() ? "stream_recv" : "stream_send";
}

std::string describe(const Launch& launch) {
  const StreamOp& first = *launch.stream_ops[0];
  return launch.stream_ops.size() > 1 ? fmt::format("group of {}", launch.stream_ops.size())
                                      : fmt::format("{} {} B", name_of(first), first.bytes);
}

void account(const Process& process, Team& team, const Launch& launch) {
  if (process.settings.verbose > 0 && team.rank() == 0)
    say("{} on {} ranks: {}{}", describe(launch), team.size(), launch.route.describe(),
        team.label());
  team.add(counter_stream_calls, launch.stream_ops.size());
  team.add(counter_stream_launches, 1);
  for (const StreamOp* stream_op : launch.stream_ops) {
    team.count_kernels(stream_op->bytes, launch.route.zero_copy(),
                       [&] { return std::pair(name_of(*stream_op), launch.route.name()); });
  }
}

void run(Process& process, const Batch& batch, std::span<Launch> launches) {
  StreamComm& stream_comm = *batch.stream_comm;
  StreamLauncher& stream_launcher = stream_comm.resources().stream_launcher();
  // The work goes on the first stream. An empty batch joins another stream to it.
  const auto join_others = [&] {
    for (UserStream stream : std::span(batch.streams).subspan(1)) {
      stream_launcher.begin(stream);
      stream_launcher.end();
    }
  };
  join_others();
  const bool captured = stream_launcher.begin(batch.streams[0]);
  for (Launch& launch : launches) {
    const Trace trace([&] { return describe(launch) + batch.team->label(); });
    if (!launch.job.flows.empty())
      stream_launcher.signal_proxy(stream_comm.proxy_thread().add(std::move(launch.job), captured));
    if (launch.program.has_work()) stream_launcher.launch(launch.program, launch.spilled_body);
    if (!launch.afterwards.empty()) stream_launcher.copy(launch.afterwards);
    account(process, *batch.team, launch);
  }
  stream_launcher.end();
  join_others();
}

}  // namespace

std::shared_ptr<StreamComm> begin_stream_comm(Engine& engine, const std::shared_ptr<Team>& team,
                                              uintptr_t context) {
  team->check_open();
  if (std::shared_ptr stream_comm = team->stream_comm()) return stream_comm;
  Process& process = engine.process();
  const bool shares =
      team->config.read().settings.share != 0 || team->object() == process.services.world;
  std::unique_lock lock(process.mutex);
  auto stream_comm = std::make_shared<StreamComm>(
      process, *team, context != 0 ? context : process.backend->current_context(), shares);
  stream_comm->advance();
  lock.unlock();
  team->exchange_stream_comm(stream_comm);
  engine.add_callback([team, stream_comm] { return stream_comm->advance(); });
  return stream_comm;
}

void await_setup(Engine& engine, CollectiveSetup& setup) {
  if (!setup.over()) engine.wait_for([&] { return setup.advance(); });
  setup.check();
}

void dispatch(Engine& engine, std::span<const StreamOp> stream_ops) {
  engine.reclaim_if_due();
  const std::vector<Batch> batches = sort_out(engine, stream_ops);
  // Nothing runs unless all can.
  std::vector<std::vector<Launch>> launches;
  for (const Batch& batch : batches) {
    const std::lock_guard lock(batch.stream_comm->resources().mutex);
    launches.push_back(plan(engine.process(), batch));
  }
  for (size_t i = 0; i < batches.size(); ++i) {
    const std::lock_guard lock(batches[i].stream_comm->resources().mutex);
    try {
      run(engine.process(), batches[i], launches[i]);
    } catch (const Error& error) {
      batches[i].stream_comm->resources().fail(error);  // a part of the work may be on the stream
      throw;
    }
  }
}

double estimate(Engine& engine, std::span<const StreamOp> stream_ops) {
  double microseconds = 0;
  for (const Batch& batch : sort_out(engine, stream_ops)) {
    const std::lock_guard lock(batch.stream_comm->resources().mutex);
    for (const Launch& launch : plan(engine.process(), batch)) microseconds += launch.estimate();
  }
  return microseconds * 1e-6;
}

}  // namespace gpucoll
