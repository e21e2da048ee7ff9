#include "core/agree/errors.hpp"

namespace gpucoll {
namespace {

const Notice* notice_or_abort(const Team& team, uint64_t call) {
  const Notice* notice = team.find_notice(call);
  return notice != nullptr ? notice : team.find_notice(team.incarnation());
}

void heed(const Notice* notice) {
  if (notice == nullptr) return;
  throw Error(notice->kind, "the call has failed on rank ", notice->rank, ": ",
              std::string_view(notice->cause, strnlen(notice->cause, sizeof notice->cause)));
}

}  // namespace

void give_notice(Process& process, Team& team, uint64_t call, Error::Kind kind, const char* cause) {
  if (!process.board.has_page() || Board::find_notice(process.board.own(), call) != nullptr) return;
  if (const Notice* known = notice_or_abort(team, call)) {
    // A copy keeps a leader from refusing the call's ballots, which would send nodes to stock.
    Notice copy = *known;
    copy.call = call;
    return process.board.pin(copy);
  }
  Notice notice{call, team.rank(), kind, {}};
  std::string_view(cause).copy(notice.cause, sizeof notice.cause);
  process.board.pin(notice);
  if (!team.spans_nodes()) return;
  std::vector others(team.leader_ids().begin(), team.leader_ids().end());
  others.erase(others.begin() + team.cluster().node_of(team.rank()));
  process.network->alarm(others, std::as_bytes(std::span(&notice, 1)));
}

void check_consent(const Team& team, uint64_t call) { heed(team.find_notice(call)); }

void check_notices(const Team& team, uint64_t call) { heed(notice_or_abort(team, call)); }

void check_peers(const Process& process, const Team& team, uint64_t call) {
  if (const char* failure = process.services.comm.failure(team.handle(), nullptr))
    throw Error(Error::Kind::remote, failure);
  check_notices(team, call);
  for (int index = 0; index < std::ssize(team.locals()); ++index) {
    if (!process.board.has_died(team.page(index))) continue;
    throw Error(Error::Kind::remote, "rank ", team.locals()[index], " on ", process.job.host,
                " has died");
  }
}

void give_notice_of_abort(Process& process, Team& team) {
  team.reach();
  give_notice(process, team, team.incarnation(), Error::Kind::remote,
              text("rank ", team.rank(), " has aborted the communicator").c_str());
}

void forfeit(Process& process, Team& team, Lane& lane, const std::exception& error) {
  const Turn turn = team.turn(lane.index, lane.issued++);
  team.reach();
  give_notice(process, team, turn.tag(), kind_of(error), error.what());
  lane.abandon(turn.number);
}

}  // namespace gpucoll
