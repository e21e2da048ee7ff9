#include "core/agree/agreement.hpp"

#include "util/error.hpp"

namespace gpucoll {
namespace {

constexpr int kVerdictBits = 8;

}  // namespace

// NOLINTNEXTLINE(*-member-init): `posts_` is filled in as ranks are heard
Agreement::Agreement(Process& process, Team& team, uint64_t tag, std::optional<Turn> turn)
    : board_(process.board),
      team_(team),
      tag_(tag),
      turn_(turn),
      ranks_(static_cast<int>(team.locals().size())),
      own_(board_.draft()) {
  if (process.ballot_box && team.spans_nodes() && team.index() == 0) {
    referendum_ = std::make_unique<Referendum>(*process.ballot_box, team.leader_ids(),
                                               team.cluster().node_of(team.rank()), tag, turn);
  }
}

Agreement::~Agreement() {
  for (Post* post : posts()) {
    if (post != nullptr) post->receipts.fetch_add(1, std::memory_order_release);
  }
  // If the call failed before all were heard, there is no telling who may yet read the post.
  if (!published_ || heard_ == ranks_) board_.retire(own_, posted_);
}

void Agreement::publish() {
  board_.publish(own_, tag_);
  published_ = true;
}

bool Agreement::gather() {
  // Each peer's page is a cache miss or several. These let them overlap.
  for (int rank = heard_; rank < ranks_; ++rank) __builtin_prefetch(team_.page(rank).tags);
  for (; heard_ < ranks_; ++heard_) {
    Post* post = heard_ == team_.index() ? &own_ : Board::find_post(team_.page(heard_), tag_);
    if (post == nullptr) {
      if (!turn_ || !team_.has_announced(heard_, *turn_)) return false;
      // A post stays until this rank has seen it, so if there is none now there never was.
      post = Board::find_post(team_.page(heard_), tag_);
    }
    if (post != nullptr) post->prefetch();
    posts_[heard_] = post;
    posted_ += post != nullptr ? 1 : 0;
  }
  return true;
}

std::vector<int> Agreement::absent() const {
  std::vector<int> indices;
  for (int index = heard_; index < ranks_; ++index) {
    const bool passed = turn_ && team_.has_announced(index, *turn_);
    if (!passed && Board::find_post(team_.page(index), tag_) == nullptr) indices.push_back(index);
  }
  return indices;
}

void Agreement::compare_calls(Ballot& ballot) const {
  ballot.first = ballot.odd = {team_.locals()[0], posts_[0]->signature};
  for (int index = 1; index < ranks_ && ballot.calls_match(); ++index)
    ballot.odd = {team_.locals()[index], posts_[index]->signature};
}

void Agreement::vote(Verdict verdict, uint64_t time) {
  if (attempt_ == Post::kMaxAttempts) throw Error(Error::Kind::system, "the ranks cannot agree");
  // Pairs with `tally`, and so publishes the windows and offers of this attempt.
  own_.votes[attempt_].store((time + 1) << kVerdictBits | static_cast<uint64_t>(verdict),
                             std::memory_order_release);
}

std::optional<Ballot> Agreement::tally(const Ballot& blank) {
  for (const Post* post : posts()) __builtin_prefetch(post->votes);
  std::optional<Ballot> result = blank;
  for (int index = 0; index < ranks_; ++index) {
    const uint64_t vote = posts_[index]->votes[attempt_].load(std::memory_order_acquire);
    if (vote == 0) return std::nullopt;
    const auto verdict = static_cast<Verdict>(vote % (1U << kVerdictBits));
    if (verdict > result->verdict) {
      result->verdict = verdict;
      result->rank = team_.locals()[index];
    }
    result->time = std::max(result->time, (vote >> kVerdictBits) - 1);
  }
  if (team_.spans_nodes()) result = hear_all_nodes(*result);
  if (result) ++attempt_;
  return result;
}

/// The leader writes the next result only after all have voted again, and so have read this one.
std::optional<Ballot> Agreement::hear_all_nodes(const Ballot& own) {
  Post& leader = *posts_[0];
  if (referendum_) {
    const std::optional result = referendum_->count(own);
    if (!result) return std::nullopt;
    leader.result = *result;
    leader.results.store(attempt_ + 1, std::memory_order_release);  // pairs with the load below
  }
  if (leader.results.load(std::memory_order_acquire) > attempt_) return leader.result;
  return std::nullopt;
}

}  // namespace gpucoll
