#include "core/stream/dispatch.hpp"

#include "core/agree/errors.hpp"
#include "core/stream/launch.hpp"
#include "util/trace.hpp"

namespace gpucoll {
namespace {

/// The ops of one team in a group.
struct Batch {
  std::shared_ptr<Team> team;
  std::vector<const StreamOp*> collectives{};
  std::vector<const StreamOp*> messages{};
  std::vector<UserStream> streams{};
  std::shared_ptr<StreamComm> comm{};
};

void find_stream_comm(Progress& progress, Batch& batch) {
  batch.team->check_open();
  batch.comm = batch.team->stream_comm();
  if (!batch.comm && batch.collectives.empty()) {
    throw Error(Error::Kind::usage,
                "a send or receive needs a communicator that all ranks have prepared. Call "
                "gpucoll_comm_prepare first.");
  }
  if (!batch.comm)
    batch.comm = begin_stream_comm(progress, batch.team, batch.collectives[0]->context());
  await_setup(progress, *batch.comm);
  batch.comm->check_running();
  const std::string& error_message = batch.team->read_config().error_message;
  if (!error_message.empty()) throw Error(Error::Kind::usage, error_message);
  for (const std::vector<const StreamOp*>* ops : {&batch.collectives, &batch.messages}) {
    for (const StreamOp* op : *ops) {
      if (op->context() == 0 || op->context() == batch.comm->context()) continue;
      throw Error(Error::Kind::argument, "a buffer lies on another GPU than the communicator's");
    }
  }
}

/// The batches are sorted by team, so all ranks launch in one order, whatever the order of calls.
std::vector<Batch> make_batches(Progress& progress, std::span<const StreamOp> ops) {
  std::vector<Batch> batches;
  for (const StreamOp& op : ops) {
    const auto found = std::ranges::find(batches, op.team, &Batch::team);
    Batch& batch = found != batches.end() ? *found : batches.emplace_back(Batch{op.team});
    (op.kind == StreamOp::Kind::collective ? batch.collectives : batch.messages).push_back(&op);
    if (std::ranges::count(batch.streams, op.stream) == 0) batch.streams.push_back(op.stream);
  }
  std::ranges::sort(batches, {}, [](const Batch& batch) { return batch.team->key(); });
  for (Batch& batch : batches) find_stream_comm(progress, batch);
  return batches;
}

std::vector<Launch> plan(const Batch& batch) {
  std::vector<Launch> launches;
  plan_collectives(*batch.comm, batch.collectives, launches);
  if (!batch.messages.empty()) launches.push_back(plan_messages(*batch.comm, batch.messages));
  for (const Launch& launch : launches) {
    if (launch.spilled_body.size() * sizeof(Pack) <= StreamLauncher::kLongestBodyBytes) continue;
    throw Error(Error::Kind::usage,
                "a group has too many sends and receives, or an Alltoallv is too long. Split it.");
  }
  return launches;
}

std::string describe(const Launch& launch) {
  const StreamOp& first = *launch.ops[0];
  return launch.ops.size() > 1 ? fmt::format("group of {}", launch.ops.size())
                               : fmt::format("{} {} B", first.call_kind().name(), first.bytes);
}

void account(Team& team, const Launch& launch) {
  const Process& process = team.process();
  if (team.rank() == 0 && team.read_config().settings.verbose > 0)
    process.log.print("{} on {} ranks: {}{}", describe(launch), team.size(),
                      launch.route.describe(), team.label());
  team.add(counter_stream_calls, launch.ops.size());
  team.add(counter_stream_launches, 1);
  for (const StreamOp* op : launch.ops)
    team.count_kernels(op->call_kind(), op->bytes, launch.route);
}

void run(const Batch& batch, std::span<Launch> launches) {
  StreamComm& comm = *batch.comm;
  StreamLauncher& launcher = comm.resources().stream_launcher();
  // The work goes on the first stream. An empty batch orders another stream with the work.
  const auto join_others = [&] {
    for (UserStream stream : std::span(batch.streams).subspan(1)) {
      launcher.begin(stream);
      launcher.end();
    }
  };
  join_others();
  const bool captured = launcher.begin(batch.streams[0]);
  for (Launch& launch : launches) {
    const Trace trace([&] { return describe(launch) + batch.team->label(); });
    for (const StreamOp* op : launch.ops) {
      if (op->beforehand) launcher.copy({&*op->beforehand, 1});
    }
    const uint32_t label = launch.program.launch = comm.watchdog().record(launch, captured);
    if (launch.barrier) {
      launch.barrier->launch = label & ~kEndsTimedRun;
      launch.program.launch = label & ~kBeginsTimedRun;
      launcher.launch(*launch.barrier, {});
    }
    if (!launch.flows.empty()) {
      launch.job.flows = std::move(launch.flows);
      launch.job.proxy = &comm.proxy();
      launcher.signal_proxy(comm.proxy_thread().add(std::move(launch.job), captured), label);
    }
    if (launch.program.has_work()) launcher.launch(launch.program, launch.spilled_body);
    for (const std::vector<Transfer>& copies : launch.afterwards) {
      if (!copies.empty()) launcher.copy(copies);
    }
    account(*batch.team, launch);
  }
  launcher.end();
  comm.watchdog().note_queued();
  join_others();
}

}  // namespace

std::shared_ptr<StreamComm> begin_stream_comm(Progress& progress, const std::shared_ptr<Team>& team,
                                              uintptr_t context) {
  team->check_open();
  if (std::shared_ptr comm = team->stream_comm()) return comm;
  Process& process = progress.process();
  const bool shares =
      team->read_config().settings.share != 0 || team->object() == process.services.world;
  std::unique_lock lock(process.mutex);
  auto comm = std::make_shared<StreamComm>(
      *team, context != 0 ? context : process.backend->current_context(), shares);
  comm->advance();
  lock.unlock();
  team->set_stream_comm(comm);
  progress.add_callback([team, comm] { return comm->advance(); });
  return comm;
}

void await_setup(Progress& progress, CollectiveSetup& setup) {
  if (!setup.is_over()) progress.wait_until([&] { return setup.advance(); });
  setup.check();
}

void abort_team(Team& team) {
  if (!team.close()) return;
  if (const std::shared_ptr comm = team.stream_comm()) comm->abort();
  const std::lock_guard lock(team.process().mutex);
  publish_abort(team);
}

void dispatch(Progress& progress, std::span<const StreamOp> ops) {
  progress.reclaim_if_due();
  const std::vector<Batch> batches = make_batches(progress, ops);
  // All launches are planned first, so that an error in any of them leaves the streams untouched.
  std::vector<std::vector<Launch>> launches;
  for (const Batch& batch : batches) {
    const std::lock_guard lock(batch.comm->resources().mutex);
    launches.push_back(plan(batch));
  }
  for (size_t i = 0; i < batches.size(); ++i) {
    const std::lock_guard lock(batches[i].comm->resources().mutex);
    try {
      run(batches[i], launches[i]);
    } catch (const Error& error) {
      batches[i].comm->resources().fail(error);  // Some of the work may be on the stream.
      throw;
    }
    batches[i].comm->resources().check();  // On the CPU backend, the calls have ended by now.
  }
}

double estimate(Progress& progress, std::span<const StreamOp> ops) {
  double microseconds = 0;
  for (const Batch& batch : make_batches(progress, ops)) {
    const std::lock_guard lock(batch.comm->resources().mutex);
    for (const Launch& launch : plan(batch)) microseconds += launch.estimate();
  }
  return microseconds * 1e-6;
}

}  // namespace gpucoll
