#include "core/stream/collective_setup.hpp"

#include "core/agree/errors.hpp"

namespace gpucoll {

CollectiveSetup::CollectiveSetup(Process& process, Team& team, uint64_t bytes)
    : process_(process),
      team_(team),
      config_(team.config.read()),
      signature_{bytes, 0, coll_barrier, {}, Scaling::none, false, config_.fingerprint} {
  tag_ = team.next_set_up();
  try {
    if (team.connect()) return;
  } catch (const Error& error) {
    fail(error);
    return;
  }
  throw Error(Error::Kind::usage,
              !team.conflict().empty()
                  ? team.conflict()
                  : fmt::format("stream calls need an intracommunicator of one job, with up to {} "
                                "ranks on a node and UCX between nodes",
                                kMaxRanks));
}

void CollectiveSetup::check() const {
  if (failure_) std::rethrow_exception(failure_);
}

bool CollectiveSetup::advance() {
  if (over()) return true;
  try {
    process_.backend->outside_capture([&] {
      if (proceed()) end();
    });
  } catch (const std::exception& error) {
    fail(error);
  }
  return over();
}

void CollectiveSetup::fail(const std::exception& error) {
  failure_ = std::current_exception();
  if (!counting_) publish_error(process_, team_, tag_, Error::Kind::remote, error.what());
  end();
}

void CollectiveSetup::end() {
  agreement_.reset();
  over_.store(true, std::memory_order_release);
}

bool CollectiveSetup::proceed() {
  if (!agreement_) descriptor();
  team_.check_open();
  Agreement& agreement = agreement_.value();
  if (watchdog_.due())
    watchdog_.inspect(process_, team_, {"a set-up for stream calls", tag_, &agreement, nullptr});
  if (!agreement.gather()) return false;
  for (;; voted_ = false) {
    if (!voted_) {
      const std::optional status = decide();
      if (!status) return false;
      agreement.vote(*status, 0);
      voted_ = true;
    }
    const std::optional tally = agreement.tally(blank_);
    if (!tally) return false;
    counting_ = true;
    if (accept(*tally)) return true;
    counting_ = false;
  }
}

/// A rank that has failed posts all the same, so that none waits for it.
void CollectiveSetup::descriptor() {
  CallDescriptor& descriptor = agreement_.emplace(process_, team_, tag_, std::nullopt).own();
  descriptor.signature = signature_;
  try {
    if (!config_.complaint.empty()) throw Error(Error::Kind::usage, config_.complaint);
    describe(descriptor);
  } catch (const Error&) {
    failure_ = std::current_exception();
  }
  descriptor.fallback = failure_ ? Status::stock : Status::ready;
  agreement_->publish();
}

std::optional<Status> CollectiveSetup::decide() {
  const std::span descriptors = agreement_.value().descriptors();
  agreement_.value().compare_calls(blank_);
  if (failure_ || !blank_.calls_match()) return Status::stock;
  if (std::ranges::count(descriptors, Status::stock, &CallDescriptor::fallback) > 0)
    return Status::again;
  try {
    return attempt(descriptors, blank_.capabilities);
  } catch (const Error&) {
    failure_ = std::current_exception();
    return Status::stock;
  }
}

bool CollectiveSetup::accept(const Vote& tally) {
  check();
  if (tally.first.signature.bytes != tally.odd.signature.bytes) {
    throw Error(Error::Kind::usage, "ranks {} and {} do not make a window of the same size",
                tally.first.rank, tally.odd.rank);
  }
  tally.check_calls();
  if (tally.status == Status::stock)
    throw Error(Error::Kind::remote, "the set-up has failed on rank {}", tally.rank);
  blank_.capabilities = tally.capabilities;
  if (tally.status > Status::again)
    blank_.capabilities.fallback = std::max(blank_.capabilities.fallback, tally.status);
  if (tally.passes()) conclude(blank_.capabilities);
  return tally.passes();
}

}  // namespace gpucoll
