#include "engine/team.hpp"

#include "engine/hash.hpp"
#include "engine/log.hpp"

namespace gpucoll {
namespace {

/// The first of the settings that must be equal on all ranks and is not, or null.
const char* first_difference(const gpucoll_settings& a, const gpucoll_settings& b) {
  if (a.priority != b.priority) return "priority";
  if (a.backend != b.backend) return "backend";
  if (a.algorithm != b.algorithm) return "algorithm";
  if (a.protocol != b.protocol) return "protocol";
  if (a.zero_copy != b.zero_copy) return "zero_copy";
  if (a.channels != b.channels) return "channels";
  return a.gpu_sharing != b.gpu_sharing ? "gpu_sharing" : nullptr;
}

}  // namespace

Team::Team(Process& process, const gpucoll_comm& comm) : process_(process) {
  shape_.comm = comm;
  Group& group = may_use_board() ? join_group() : private_group_;
  for (int i = 0; i < std::ssize(lanes_); ++i) {
    const uint64_t next = group.announced[i].load(std::memory_order_relaxed);
    lanes_[i] = {i, &group.announced[i], next, next};
  }
}

bool Team::may_use_board() const { return shape_.comm.remote_size == 0 && size() <= kMaxRanks; }

Group& Team::join_group() {
  key_ = mix(shape_.comm.id[0], shape_.comm.id[1]);
  for (int rank = 0; rank < size(); ++rank) {
    key_ = mix(key_, process_.services.comm.member(handle(), rank));
  }
  return process_.board.group(key_);
}

const Shape& Team::shape_for(gpucoll_collective collective) {
  // Open MPI gives a communicator its topology only after the team is made.
  if (is_neighborhood(collective) && !knows_neighbors_) {
    const gpucoll_comm_services& comm = process_.services.comm;
    int sources = 0;
    int destinations = 0;
    comm.degrees(handle(), &sources, &destinations, &shape_.cartesian);
    shape_.sources.resize(sources);
    shape_.destinations.resize(destinations);
    comm.neighbors(handle(), shape_.sources.data(), shape_.destinations.data());
    knows_neighbors_ = true;
  }
  return shape_;
}

bool Team::connect() {
  if (connected_) return *connected_;
  if (!may_use_board()) return connected_.emplace(false);

  std::vector<gpucoll_address> addresses(size(), process_.board.address());
  for (int member = 0; member < size(); ++member) {
    if (member == rank()) continue;
    if (!process_.services.comm.address(handle(), member, &addresses[member]) ||
        addresses[member].host != process_.board.address().host) {
      return connected_.emplace(false);
    }
  }
  members_.clear();
  for (const gpucoll_address& address : addresses) {
    members_.push_back({&process_.board.attach(address), nullptr});
  }
  for (int member = 1; member < size(); ++member) {
    if (const char* name = first_difference(page(0).settings, page(member).settings)) {
      conflict_ = text("coll_gpucoll_", name, " differs between ranks 0 and ", member,
                       " of a communicator. Give all ranks the same value.");
      return connected_.emplace(false);
    }
  }
  return connected_.emplace(true);
}

bool Team::has_announced(int rank, int lane, uint64_t number) {
  Member& member = members_[rank];
  if (member.group == nullptr) member.group = Board::find_group(*member.page, key_);
  // Pairs with `Lane::announce`, which follows the post if there is one.
  return member.group != nullptr &&
         member.group->announced[lane].load(std::memory_order_acquire) > number;
}

const std::shared_ptr<const Roster>& Team::roster(std::span<Post* const> posts) {
  const auto card = [&](int member) -> const Card* {
    const Post& post = *posts[member];
    return post.idle() ? nullptr : &page(member).cards[post.card % Page::kCards];
  };
  int sharers = 1;
  bool same = roster_ != nullptr;
  for (int member = 0; member < size(); ++member) {
    sharers = std::max<int>(sharers, posts[member]->sharers);
    same = same && roster_->card(member) == card(member);
  }
  if (same && roster_->sharers() == sharers) return roster_;

  std::vector<const Card*> cards(size());
  for (int member = 0; member < size(); ++member) cards[member] = card(member);
  roster_ = std::make_shared<Roster>(std::move(cards), sharers, process_.job.ranks_on_node,
                                     static_cast<gpucoll_sharing>(process_.settings.gpu_sharing));
  if (process_.settings.verbose > 0 && rank() == 0 && !same) {
    say("team of ", size(), ": ", roster_->describe());
  }
  return roster_;
}

}  // namespace gpucoll
