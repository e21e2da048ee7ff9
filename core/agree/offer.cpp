#include "core/agree/offer.hpp"

namespace gpucoll {
namespace {

/// What a slot holds while its owner decides whether to withdraw. Tags are odd, so this is none.
uint64_t in_doubt(uint64_t tag) { return ~tag; }

}  // namespace

Offer::Offer(Team& team, const CallId& call_id, uint64_t precedent, uint64_t time)
    : team_(team),
      call_id_(call_id),
      tag_(call_id.tag()),
      precedent_(precedent),
      ranks_(static_cast<int>(team.locals().size())),
      turn_(team.own_group().turn),
      own_(team.own_group().offers[turn_]),
      time_(time) {
  // Each peer's slot costs a cache miss, and prefetching lets the misses overlap.
  for (int index = 0; index < ranks_; ++index) __builtin_prefetch(slot_of(index));
  own_.precedent.store(precedent, std::memory_order_release);
  own_.time.store(time, std::memory_order_release);
  own_.call = tag_;
}

const OfferSlot* Offer::slot_of(int index) const {
  const Group* group = team_.group_of(index);
  return group != nullptr ? &group->offers[turn_] : nullptr;
}

bool Offer::has_offered(int index) const {
  const OfferSlot* slot = slot_of(index);
  const uint64_t call = slot != nullptr ? slot->call.load() : 0;
  return call == tag_ || call == in_doubt(tag_);
}

Offer::Outcome Offer::poll() {
  for (; heard_ < ranks_; ++heard_) {
    if (has_offered(heard_)) continue;
    if (!team_.has_announced(heard_, call_id_)) return Outcome::open;
    if (!has_offered(heard_)) return decline();
  }
  // A rank withdraws only while some offer is missing, so this second pass sees each withdrawal.
  for (int index = 0; index < ranks_; ++index) {
    const OfferSlot& slot = *slot_of(index);
    const uint64_t precedent = slot.precedent.load(std::memory_order_acquire);
    time_ = std::max(time_, slot.time.load(std::memory_order_acquire));
    const uint64_t call = slot.call;
    if (call == in_doubt(tag_)) return Outcome::open;
    if (call != tag_ || precedent != precedent_) return decline();
  }
  team_.own_group().turn = 1 - turn_;
  return Outcome::accepted;
}

/// The accesses to `call` are sequentially consistent. So a rank whose offer is missing here, and
/// any rank that sees that offer later, will also see the doubt or the withdrawal.
bool Offer::withdraw() {
  own_.call = in_doubt(tag_);
  while (heard_ < ranks_ && has_offered(heard_)) ++heard_;
  own_.call = heard_ < ranks_ ? 0 : tag_;
  return heard_ < ranks_;
}

Offer::Outcome Offer::decline() {
  own_.call = 0;
  return Outcome::declined;
}

}  // namespace gpucoll
