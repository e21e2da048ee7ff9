// The barrier before a stock component, for a call that every rank stages.
//
// Nothing can end a call inside a stock component, and a rank that entered it alone would match the
// others' next call. So the ranks first fill their host copies, and enter only when all have.
#pragma once

#include "core/agree/errors.hpp"
#include "core/agree/watchdog.hpp"

namespace gpucoll {

class Barrier {
 public:
  /// `call` is the tag of the call's turn. A persistent call has a barrier for each `run`.
  Barrier(Process& process, Team& team, uint64_t call, uint64_t run, const Signature& signature)
      : process_(process),
        team_(team),
        call_(call),
        signature_(signature),
        agreement_(process, team, mix(call, run + 1), std::nullopt) {
    agreement_.publish();
  }

  /// With the process's mutex. Returns whether all ranks have come, and throws if the call is to
  /// fail.
  bool advance() {
    if (watchdog_.due())
      watchdog_.inspect(process_, team_, {signature_.describe(), call_, &agreement_, nullptr});
    if (!agreement_.gather()) return false;
    if (!std::exchange(voted_, true)) agreement_.vote(Status::ready, 0);
    if (!agreement_.tally({})) return false;
    check_errors(team_, call_);  // a rank may have given up after its vote
    return true;
  }

 private:
  Process& process_;
  Team& team_;
  const uint64_t call_;
  const Signature signature_;
  Agreement agreement_;
  Watchdog watchdog_;
  bool voted_ = false;
};

}  // namespace gpucoll
