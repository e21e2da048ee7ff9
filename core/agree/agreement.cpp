#include "core/agree/agreement.hpp"

#include "util/error.hpp"

namespace gpucoll {
namespace {

constexpr int kStatusBits = 8;

}  // namespace

// NOLINTNEXTLINE(*-member-init): `descriptors_` is filled in as ranks are heard
Agreement::Agreement(Process& process, Team& team, uint64_t tag, std::optional<CallId> call_id)
    : control_(process.control),
      team_(team),
      tag_(tag),
      call_id_(call_id),
      ranks_(static_cast<int>(team.locals().size())),
      own_(control_.draft()) {
  if (process.vote_inbox && team.spans_nodes() && team.index() == 0) {
    internode_vote_ = std::make_unique<InternodeVote>(
        *process.vote_inbox, team.leader_ids(), team.cluster().node_of(team.rank()), tag, call_id);
  }
}

Agreement::~Agreement() {
  for (CallDescriptor* descriptor : descriptors()) {
    if (descriptor != nullptr) descriptor->receipts.fetch_add(1, std::memory_order_release);
  }
  // If the call failed before all were heard, there is no telling who may yet read the post.
  if (!published_ || heard_ == ranks_) control_.retire(own_, posted_);
}

void Agreement::publish() {
  control_.publish(own_, tag_);
  published_ = true;
}

bool Agreement::gather() {
  // Each peer's page is a cache miss or several. These let them overlap.
  for (int rank = heard_; rank < ranks_; ++rank) __builtin_prefetch(team_.shm(rank).tags);
  for (; heard_ < ranks_; ++heard_) {
    CallDescriptor* descriptor =
        heard_ == team_.index() ? &own_ : ShmControl::find_descriptor(team_.shm(heard_), tag_);
    if (descriptor == nullptr) {
      if (!call_id_ || !team_.has_announced(heard_, *call_id_)) return false;
      // A post stays until this rank has seen it, so if there is none now there never was.
      descriptor = ShmControl::find_descriptor(team_.shm(heard_), tag_);
    }
    if (descriptor != nullptr) descriptor->prefetch();
    descriptors_[heard_] = descriptor;
    posted_ += descriptor != nullptr ? 1 : 0;
  }
  return true;
}

std::vector<int> Agreement::absent() const {
  std::vector<int> indices;
  for (int index = heard_; index < ranks_; ++index) {
    const bool passed = call_id_ && team_.has_announced(index, *call_id_);
    if (!passed && ShmControl::find_descriptor(team_.shm(index), tag_) == nullptr)
      indices.push_back(index);
  }
  return indices;
}

void Agreement::compare_calls(Vote& summary) const {
  summary.first = summary.odd = {team_.locals()[0], descriptors_[0]->signature};
  for (int index = 1; index < ranks_ && summary.calls_match(); ++index)
    summary.odd = {team_.locals()[index], descriptors_[index]->signature};
}

void Agreement::vote(Status status, uint64_t time) {
  if (attempt_ == CallDescriptor::kMaxAttempts)
    throw Error(Error::Kind::system, "the ranks cannot agree");
  // Pairs with `tally`, and so publishes the windows and offers of this attempt.
  own_.votes[attempt_].store((time + 1) << kStatusBits | static_cast<uint64_t>(status),
                             std::memory_order_release);
}

std::optional<Vote> Agreement::tally(const Vote& blank) {
  for (const CallDescriptor* descriptor : descriptors()) __builtin_prefetch(descriptor->votes);
  std::optional<Vote> result = blank;
  for (int index = 0; index < ranks_; ++index) {
    const uint64_t vote = descriptors_[index]->votes[attempt_].load(std::memory_order_acquire);
    if (vote == 0) return std::nullopt;
    const auto status = static_cast<Status>(vote % (1U << kStatusBits));
    if (status > result->status) {
      result->status = status;
      result->rank = team_.locals()[index];
    }
    result->time = std::max(result->time, (vote >> kStatusBits) - 1);
  }
  if (team_.spans_nodes()) result = hear_all_nodes(*result);
  if (result) ++attempt_;
  return result;
}

/// The leader writes the next result only after all have voted again, and so have read this one.
std::optional<Vote> Agreement::hear_all_nodes(const Vote& own) {
  CallDescriptor& leader = *descriptors_[0];
  if (internode_vote_) {
    const std::optional result = internode_vote_->count(own);
    if (!result) return std::nullopt;
    leader.result = *result;
    leader.results.store(attempt_ + 1, std::memory_order_release);  // pairs with the load below
  }
  if (leader.results.load(std::memory_order_acquire) > attempt_) return leader.result;
  return std::nullopt;
}

}  // namespace gpucoll
