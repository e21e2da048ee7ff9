#include "core/agree/agreement.hpp"

namespace gpucoll {
namespace {

// A cast vote has the status in its lowest bits, then this flag, and then the time plus one.
constexpr uint64_t kSpeculatesBit = 1U << 7;
constexpr int kTimeShift = 8;

Status status_in(uint64_t vote) { return static_cast<Status>(vote % kSpeculatesBit); }

}  // namespace

// NOLINTNEXTLINE(*-member-init): `gather` fills in `descriptors_`
Agreement::Agreement(Team& team, uint64_t tag, std::optional<CallId> call_id,
                     const Signature& signature)
    : control_(team.process().control()),
      team_(team),
      tag_(tag),
      call_id_(call_id),
      ranks_(static_cast<int>(team.locals().size())),
      own_(control_.allocate_descriptor()) {
  own_.signature = signature;
  own_.capabilities = {};
  own_.size_checksum = 0;
  own_.memories = {};
  own_.input = own_.output = {};
  if (!team.spans_nodes()) return;
  if (team.index() == 0) {
    internode_vote_ = std::make_unique<InternodeVote>(team, tag, call_id);
  } else {
    subscription_.emplace(*team.process().vote_inbox(), tag);
  }
}

Agreement::~Agreement() {
  for (CallDescriptor* descriptor : descriptors()) {
    if (descriptor != nullptr) descriptor->receipts.fetch_add(1, std::memory_order_release);
  }
  // If the call failed before all ranks had come, a late rank may still read the descriptor.
  if (!published_ || has_gathered()) control_.retire(own_, voters_);
}

void Agreement::publish() {
  control_.publish(own_, tag_);
  published_ = true;
}

std::optional<Vote> Agreement::advance(Voter& voter, Watchdog& watchdog) {
  if (watchdog.due()) watch(watchdog);
  if (!has_gathered()) {
    if (!gather()) return std::nullopt;
    if (voters_ < ranks_) return Vote{Status::refused};
    read_descriptors();
  }
  for (;; ++attempt_) {
    if (internode_vote_ && attempt_ == 0 && !result_) seek_veto();
    if (!own_vote_) {
      const std::optional proposal = propose(voter);
      if (!proposal) return std::nullopt;
      cast(*proposal);
      voter.after_voting();
    }
    if (!result_) result_ = tally(voter);
    // A rank withdraws only once it knows whether its node speculates, since it must then take
    // part.
    if (!result_ && node_result_ && is_vetoed() && voter.withdraw()) own_vote_ = Status::again;
    if (!result_ || !voter.accept(*result_)) return std::nullopt;

    const Vote result = *std::exchange(result_, std::nullopt);
    own_vote_.reset();
    node_result_.reset();
    // An invitation must not change what becomes of a call on host memory, or of a mismatch.
    if (result.memories.favour_stock() || (result.memories.host && !result.calls_match()))
      return Vote{.status = Status::refused, .memories = result.memories};
    result.check_calls();
    capabilities() = result.capabilities;
    if (result.passes() || result.status >= Status::no_kernels || result.size_checksum != 0)
      return result;
    if (result.status > Status::again) capabilities().include({.fallback = result.status});
  }
}

/// A call that fails while its kernels may be running poisons its links. So a call that has been
/// waiting for another node first tries to withdraw.
void Agreement::watch(Watchdog& watchdog) {
  constexpr int kMostSkipped = 5;
  const bool may_withdraw =
      team_.spans_nodes() && call_id_ && attempt_ == 0 && pending_vote() == Status::ready;
  if (may_withdraw && ++skipped_inspections_ <= kMostSkipped) return request_veto();
  watchdog.inspect(absentees());
}

/// The two flags order no other memory, so their accesses are relaxed.
void Agreement::seek_veto() {
  if (internode_vote_->seek_veto(own_.wants_veto.load(std::memory_order_relaxed)))
    own_.vetoed.store(true, std::memory_order_relaxed);
}

/// Returns whether a rank has announced the call, which it may have done without a descriptor.
bool Agreement::has_passed(int index) const {
  return call_id_ && call_id_->start == 0 && team_.has_announced(index, *call_id_);
}

/// Returns true once every rank of the node has published a descriptor, or has gone on without one.
bool Agreement::gather() {
  // Each peer's segment costs at least one cache miss, and prefetching lets the misses overlap.
  for (int index = heard_; index < ranks_; ++index) __builtin_prefetch(team_.shm(index).tags);
  for (; heard_ < ranks_; ++heard_) {
    ShmSegment& shm = team_.shm(heard_);
    CallDescriptor* found =
        heard_ == team_.index() ? &own_ : ShmControl::find_descriptor(shm, tag_);
    if (found == nullptr) {
      if (!has_passed(heard_)) return false;
      // A descriptor stays until this rank has read it. If there is none now, there never was.
      found = ShmControl::find_descriptor(shm, tag_);
    }
    if (found != nullptr) found->prefetch();
    descriptors_[heard_] = found;
    voters_ += found != nullptr ? 1 : 0;
  }
  return true;
}

void Agreement::read_descriptors() {
  node_vote_.first = node_vote_.odd = {team_.locals()[0], descriptors_[0]->signature};
  for (int index = 0; index < ranks_; ++index) {
    const CallDescriptor& descriptor = *descriptors_[index];
    if (node_vote_.calls_match()) node_vote_.odd = {team_.locals()[index], descriptor.signature};
    node_vote_.capabilities.include(descriptor.capabilities);
    node_vote_.memories.include(descriptor.memories);
    node_vote_.size_checksum += descriptor.size_checksum;
  }
}

/// Ranks vote even on a call that cannot run on kernels, because the other nodes must learn that.
std::optional<Voter::Proposal> Agreement::propose(Voter& voter) {
  if (!node_vote_.calls_match() || own_.capabilities.fallback >= Status::no_kernels)
    return {{Status::stock}};
  // The rank that is the cause votes for `stock`, so that the result names that rank.
  if (capabilities().fallback >= Status::no_kernels) return {{Status::again}};
  return voter.attempt(*this);
}

void Agreement::cast(const Voter::Proposal& proposal) {
  if (attempt_ == CallDescriptor::kMaxAttempts)
    throw Error(Error::Kind::system, "the ranks cannot agree");
  own_vote_ = proposal.status;
  // This store pairs with the load in `tally_node`, and so publishes the attempt's links and
  // exports.
  own_.votes[attempt_].store((proposal.time + 1) << kTimeShift |
                                 (proposal.speculates ? kSpeculatesBit : 0) |
                                 static_cast<uint64_t>(proposal.status),
                             std::memory_order_release);
}

bool Agreement::has_been_given_up() const {
  return attempt_ < CallDescriptor::kMaxAttempts &&
         std::ranges::any_of(descriptors(), [&](const CallDescriptor* descriptor) {
           return status_in(descriptor->votes[attempt_].load(std::memory_order_relaxed)) >=
                  Status::stock;
         });
}

std::optional<Vote> Agreement::tally(Voter& voter) {
  if (!node_result_) {
    node_result_ = tally_node();
    if (!node_result_) return std::nullopt;
    if (node_result_->speculates) voter.speculate();
  }
  return team_.spans_nodes() ? tally_across_nodes(*node_result_, voter) : node_result_;
}

std::optional<Vote> Agreement::tally_node() {
  for (const CallDescriptor* descriptor : descriptors()) __builtin_prefetch(descriptor->votes);
  Vote sum = node_vote_;
  sum.speculates = true;
  for (int index = 0; index < ranks_; ++index) {
    const uint64_t vote = descriptors_[index]->votes[attempt_].load(std::memory_order_acquire);
    if (vote == 0) return std::nullopt;
    const Status status = status_in(vote);
    if (status > sum.status) {
      sum.status = status;
      sum.rank = team_.locals()[index];
    }
    sum.speculates = sum.speculates && (vote & kSpeculatesBit) != 0;
    sum.time = std::max(sum.time, (vote >> kTimeShift) - 1);
  }
  return sum;
}

/// The leader overwrites a result only after all ranks have voted again, and so have read it.
std::optional<Vote> Agreement::tally_across_nodes(const Vote& of_node, Voter& voter) {
  CallDescriptor& leader = *descriptors_[0];
  if (internode_vote_) {
    const std::optional result = internode_vote_->count(of_node, voter.vote_carrier());
    if (!result) return std::nullopt;
    leader.result = *result;
    leader.results.store(attempt_ + 1, std::memory_order_release);  // Pairs with the load below.
  }
  if (leader.results.load(std::memory_order_acquire) > attempt_) return leader.result;
  return std::nullopt;
}

Absentees Agreement::absentees() const {
  Absentees absent;
  for (int index = heard_; index < ranks_; ++index) {
    if (!has_passed(index) && ShmControl::find_descriptor(team_.shm(index), tag_) == nullptr)
      absent.indices.push_back(index);
  }
  if (internode_vote_) absent.nodes = internode_vote_->awaited();
  return absent;
}

}  // namespace gpucoll
