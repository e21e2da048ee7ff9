// A blocking call that repeats an earlier one: how its operation is kept, and how it runs again.

#include "core/mpi/operation.hpp"

namespace gpucoll {
namespace {

/// By then the buffers are mapped, if they can be, and so the route has settled.
constexpr uint64_t kRepeatsBeforeKeeping = 3;
/// The route is selected again at this interval, because room for mappings may have come free.
constexpr uint64_t kRepeatsPerSelection = 256;
/// Only the voting loop has a watchdog. Beside a wait of this length, that loop costs nothing.
constexpr std::chrono::milliseconds kLongestOffer(5);

}  // namespace

/// The result of a later attempt depends on more than the descriptors. Memory from the pool would
/// stay taken between the calls.
bool Operation::is_repeatable() const {
  const bool suits_nodes =
      !team_.spans_nodes() || (node_map_->sharing().allows_early_launch() &&
                               (prepared_->can_speculate || !route().speculative));
  return form_ == GPUCOLL_BLOCKING && device_context_ && suits_nodes &&
         (!agreement_ || agreement_->is_first_attempt()) && !buffers_->has_copy() &&
         !prepared_->scratch && !prepared_->spill && !prepared_->collnet;
}

void Operation::keep_or_release() {
  const bool keeps = state() == State::finished && repeatable_ &&
                     precedent_.repeats >= kRepeatsBeforeKeeping &&
                     precedent_.repeats % kRepeatsPerSelection != 0;
  if (!keeps || !let_go()) return release();
  state_.store(State::inactive, std::memory_order_relaxed);
}

/// A kept operation must not keep memory mapped or exported, or a broken context alive.
bool Operation::let_go() try {
  const auto weaken = [&](auto& owner) {
    if (owner && !offer_) loans_.push_back({owner, nullptr});
    owner = nullptr;
  };
  std::ranges::for_each(prepared_->mappings, weaken);
  std::ranges::for_each(buffers_->leases(), weaken);
  for (Loan& loan : loans_) loan.held = nullptr;
  default_stream_.attach(nullptr);
  kept_context_ = std::exchange(device_context_, nullptr);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

bool Operation::take_back() {
  device_context_ = kept_context_.lock();
  default_stream_.attach(device_context_);
  return device_context_ && !device_context_->is_poisoned() && device_context_->serves(home_) &&
         std::ranges::all_of(loans_, [](Loan& loan) { return !!(loan.held = loan.owner.lock()); });
}

bool Operation::is_unchanged() const {
  return &team_.read_config() == &config_ && !team_.is_closed() &&
         buffers_->are_in_place(*team_.process().backend);
}

bool Operation::repeat() {
  if (team_.process().tool_state() || sequence_.cautious_calls > 0 || !take_back()) return false;
  precedent_ = {call_tag_, precedent_.repeats + 1};
  call_id_.number = sequence_.issued++;
  run_tag_ = call_tag_ = call_id_.tag();
  tracker_.begin_again(number());
  decided_ = false;
  offer_.reset();
  waiting_since_.reset();
  State state = State::offering;
  try {
    default_stream_.begin_blocking();
    if (vote_opens_buffers()) copies_ = device_context_->device().mark_default_stream();
  } catch (const std::exception& error) {
    state = fail(state, error);
  }
  state_.store(state, std::memory_order_relaxed);
  return true;
}

Operation::State Operation::offer() {
  RunQueue& queue = device_context_->queue();
  if (!offer_) {
    if (!copies_are_done()) return has_waited_too_long() ? decline() : State::offering;
    const std::optional<uint64_t> time = has_kernel() ? queue.propose(run_tag_, team_.key()) : 0;
    if (!time || (team_.spans_nodes() && has_kernel() && !queue.try_to_reserve())) return decline();
    consider_standby();  // This may throw, and nothing must while the peers can accept the offer.
    offer_.emplace(team_, call_id_, precedent_.tag, *time);
  }
  tracker_.note_poll(true);
  const Offer::Outcome outcome = offer_->poll();
  if (outcome == Offer::Outcome::accepted) return run_again();
  if (outcome == Offer::Outcome::declined) return decline();
  // A peer may make this call only after another, which this one's place in the queue holds up.
  const bool must_leave =
      queue.waiter_for(run_tag_) != RunQueue::Waiter::nobody || has_waited_too_long();
  return must_leave && offer_->withdraw() ? decline() : State::offering;
}

bool Operation::has_waited_too_long() {
  const auto now = std::chrono::steady_clock::now();
  if (!waiting_since_) waiting_since_ = now;
  return now - *waiting_since_ > kLongestOffer;
}

/// Gives the call's number back, for a new operation.
Operation::State Operation::decline() {
  --sequence_.issued;
  tracker_.hand_over();
  release(State::inactive);
  return State::inactive;
}

/// Across nodes the offers stand only for this node's first vote. The voting loop still decides the
/// call, while a speculative kernel is already on its way.
Operation::State Operation::run_again() {
  waiting_since_.reset();
  team_.add(counter_repeated_calls, 1);
  if (team_.spans_nodes()) {
    if (route().speculative) speculate();
    publish_descriptor();
  } else {
    watchdog_.emplace(team_, call_tag_, &signature_);
  }
  watchdog_->watch_links(node_map_.get());
  sequence_.announce(number());
  return team_.spans_nodes() ? State::agreeing
                             : go_to_kernels({.time = offer_->time(), .capabilities = agreed_});
}

}  // namespace gpucoll
