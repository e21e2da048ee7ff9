#include "core/mpi/graph_check.hpp"

namespace gpucoll {
namespace {

bool is_linked(const Shape& shape) {
  const int rank = shape.comm.rank;
  return rank == 0 || std::ranges::any_of(shape.sources, [&](int source) {
           return source >= 0 && source < rank &&
                  std::ranges::count(shape.destinations, source) > 0;
         });
}

}  // namespace

GraphCheck::~GraphCheck() {
  if (!internode_vote_) return;
  const std::lock_guard lock(process_->mutex);
  internode_vote_.reset();
}

bool GraphCheck::all_ranks_see(Team& team, const Sequence& sequence, const Shape& shape) {
  if (sequence.index != kTwoSidedSequence) return sequence.index != kOneSidedSequence;
  process_ = &team.process();
  const std::lock_guard lock(process_->mutex);
  if (passed_ || shape.cartesian) return true;
  if (!is_linked(shape) || !team.connect()) return false;
  team.publish(GraphState::linked);
  for (int index = 0; index < std::ssize(team.locals()); ++index) {
    if (team.graph_state(index) == GraphState::unknown) return false;
  }
  if (!team.spans_nodes()) return passed_ = true;
  if (team.index() > 0) return passed_ = team.graph_state(0) == GraphState::connected;

  if (!internode_vote_) {
    const CallId call_id = team.call_id(kTwoSidedSequence, CallId::kNever);
    internode_vote_.emplace(team, call_id.tag(), call_id);
  }
  const std::optional result = internode_vote_->count({});
  if (!result || !result->passes()) return false;
  internode_vote_.reset();
  team.publish(GraphState::connected);
  return passed_ = true;
}

}  // namespace gpucoll
