#include "core/agree/errors.hpp"

namespace gpucoll {
namespace {

const ErrorRecord* error_record_or_abort(const Team& team, uint64_t call) {
  const ErrorRecord* error_record = team.find_error_record(call);
  return error_record != nullptr ? error_record : team.find_error_record(team.incarnation());
}

void heed(const ErrorRecord* error_record) {
  if (error_record == nullptr) return;
  throw Error(error_record->kind, "the call has failed on rank {}: {}", error_record->rank,
              std::string_view(error_record->cause,
                               strnlen(error_record->cause, sizeof error_record->cause)));
}

}  // namespace

void publish_error(Process& process, Team& team, uint64_t call, Error::Kind kind,
                   const char* cause) {
  if (!process.control.has_shm() ||
      ShmControl::find_error_record(process.control.own(), call) != nullptr)
    return;
  if (const ErrorRecord* known = error_record_or_abort(team, call)) {
    // A copy keeps a leader from refusing the call's votes, which would send nodes to stock.
    ErrorRecord copy = *known;
    copy.call = call;
    return process.control.pin(copy);
  }
  ErrorRecord error_record{call, team.rank(), kind, {}};
  std::string_view(cause).copy(error_record.cause, sizeof error_record.cause);
  process.control.pin(error_record);
  if (!team.spans_nodes()) return;
  std::vector others(team.leader_ids().begin(), team.leader_ids().end());
  others.erase(others.begin() + team.cluster().node_of(team.rank()));
  process.network->alarm(others, std::as_bytes(std::span(&error_record, 1)));
}

void check_consent(const Team& team, uint64_t call) { heed(team.find_error_record(call)); }

void check_errors(const Team& team, uint64_t call) { heed(error_record_or_abort(team, call)); }

void check_peers(const Process& process, const Team& team, uint64_t call) {
  if (const char* failure = process.services.comm.failure(team.handle(), nullptr))
    throw Error(Error::Kind::remote, failure);
  check_errors(team, call);
  for (int index = 0; index < std::ssize(team.locals()); ++index) {
    if (!process.control.has_died(team.shm(index))) continue;
    throw Error(Error::Kind::remote, "rank {} on {} has died", team.locals()[index],
                process.job.host);
  }
}

void publish_abort(Process& process, Team& team) {
  team.reach();
  publish_error(process, team, team.incarnation(), Error::Kind::remote,
                fmt::format("rank {} has aborted the communicator", team.rank()).c_str());
}

void skip_failed(Process& process, Team& team, Sequence& sequence, const std::exception& error) {
  const CallId call_id = team.call_id(sequence.index, sequence.issued++);
  team.reach();
  publish_error(process, team, call_id.tag(), kind_of(error), error.what());
  sequence.abandon(call_id.number);
}

}  // namespace gpucoll
