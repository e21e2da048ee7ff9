#include "engine/agreement.hpp"

#include "kernels/error.hpp"

namespace gpucoll {
namespace {

constexpr int kVerdictBits = 8;

}  // namespace

// NOLINTNEXTLINE(*-member-init): `posts_` is filled in as ranks are heard
Agreement::Agreement(Board& board, Team& team, uint64_t tag, std::optional<Turn> turn)
    : board_(board), team_(team), tag_(tag), turn_(turn), own_(board.draft()) {}

Agreement::~Agreement() {
  for (Post* post : posts()) {
    if (post != nullptr) post->receipts.fetch_add(1, std::memory_order_release);
  }
  // If the call failed before all were heard, there is no telling who may yet read the post.
  if (!published_ || heard_ == team_.size()) board_.retire(own_, posted_);
}

void Agreement::publish() {
  board_.publish(own_, tag_);
  published_ = true;
}

bool Agreement::gather() {
  // Each peer's page is a cache miss or several. These let them overlap.
  for (int rank = heard_; rank < team_.size(); ++rank) __builtin_prefetch(team_.page(rank).tags);
  for (; heard_ < team_.size(); ++heard_) {
    Post* post = heard_ == team_.rank() ? &own_ : Board::find_post(team_.page(heard_), tag_);
    if (post == nullptr) {
      if (!turn_ || !team_.has_announced(heard_, turn_->lane, turn_->number)) return false;
      // A post stays until this rank has seen it, so if there is none now there never was.
      post = Board::find_post(team_.page(heard_), tag_);
    }
    if (post != nullptr) post->prefetch();
    posts_[heard_] = post;
    posted_ += post != nullptr ? 1 : 0;
  }
  return true;
}

void Agreement::vote(Verdict verdict, uint64_t time) {
  if (attempt_ == Post::kMaxAttempts) throw Error(Error::Kind::system, "the ranks cannot agree");
  // Pairs with `tally`, and so publishes the windows and offers of this attempt.
  own_.votes[attempt_].store((time + 1) << kVerdictBits | static_cast<uint64_t>(verdict),
                             std::memory_order_release);
}

std::optional<Agreement::Tally> Agreement::tally() {
  for (const Post* post : posts()) __builtin_prefetch(post->votes);
  Tally result{Verdict::ready, 0, 0};
  for (int rank = 0; rank < team_.size(); ++rank) {
    const uint64_t vote = posts_[rank]->votes[attempt_].load(std::memory_order_acquire);
    if (vote == 0) return std::nullopt;
    const auto verdict = static_cast<Verdict>(vote % (1U << kVerdictBits));
    if (verdict > result.verdict) result = {verdict, rank, result.time};
    result.time = std::max(result.time, (vote >> kVerdictBits) - 1);
  }
  ++attempt_;
  return result;
}

}  // namespace gpucoll
