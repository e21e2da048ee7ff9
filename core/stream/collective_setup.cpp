#include "core/stream/collective_setup.hpp"

#include "core/agree/errors.hpp"

namespace gpucoll {
namespace {

uint64_t next_tag(Team& team) {
  Sequence& sequence = team.sequence(kSetUpSequence);
  sequence.skip();
  return team.call_id(kSetUpSequence, sequence.issued).tag();
}

}  // namespace

CollectiveSetup::CollectiveSetup(Team& team, uint64_t bytes)
    : process_(team.process()),
      team_(team),
      config_(team.read_config()),
      tag_(next_tag(team)),
      signature_{bytes, 0, coll_barrier, {}, Scaling::none, false, config_.fingerprint},
      watchdog_(team, tag_, nullptr) {
  try {
    if (team.connect()) return;
  } catch (const Error& error) {
    failure_ = std::current_exception();
    publish_error(team_, tag_, Error::Kind::remote, error.what());
    end();
    return;
  }
  if (!team.conflict().empty()) throw Error(Error::Kind::usage, team.conflict());
  throw Error(Error::Kind::usage,
              "stream calls need an intracommunicator of one job, with up to {} ranks on a node "
              "and UCX between nodes",
              kMaxRanks);
}

void CollectiveSetup::check() const {
  if (failure_) std::rethrow_exception(failure_);
}

bool CollectiveSetup::advance() {
  if (is_over()) return true;
  try {
    process_.backend->outside_capture([&] { step(); });
  } catch (const std::exception& error) {
    failure_ = std::current_exception();
    if (!fails_everywhere_) publish_error(team_, tag_, Error::Kind::remote, error.what());
    end();
  }
  return is_over();
}

void CollectiveSetup::step() {
  if (!agreement_) publish();
  team_.check_open();
  const std::optional result = agreement_->advance(*this, watchdog_);
  if (!result) return;
  if (!result->passes())
    throw Error(Error::Kind::remote, "the set-up has failed on rank {}", result->rank);
  conclude(result->capabilities);
  end();
}

void CollectiveSetup::end() {
  agreement_.reset();
  over_.store(true, std::memory_order_release);
}

/// Even a rank that has failed publishes a descriptor, so that no peer waits for it.
void CollectiveSetup::publish() {
  CallDescriptor& own = agreement_.emplace(team_, tag_, std::nullopt, signature_).own();
  try {
    if (!config_.error_message.empty()) throw Error(Error::Kind::usage, config_.error_message);
    describe(own);
  } catch (const Error&) {
    failure_ = std::current_exception();
    own.capabilities.fallback = Status::stock;
  }
  agreement_->publish();
}

std::optional<Voter::Proposal> CollectiveSetup::attempt(Agreement& agreement) try {
  fails_everywhere_ = false;
  const std::optional status = try_set_up(agreement.descriptors(), agreement.capabilities());
  if (status) return {{*status}};
  // A peer that has failed will never finish the tests or the NVLS set-up that this rank waits for.
  return agreement.has_been_given_up() ? std::optional(Proposal{Status::again}) : std::nullopt;
} catch (const Error&) {
  failure_ = std::current_exception();
  return {{Status::stock}};
}

bool CollectiveSetup::accept(const Vote& result) {
  fails_everywhere_ = true;
  check();
  if (result.first.signature.bytes != result.odd.signature.bytes) {
    throw Error(Error::Kind::usage, "ranks {} and {} do not make a window of the same size",
                result.first.rank, result.odd.rank);
  }
  return true;
}

}  // namespace gpucoll
