#include "nccl/communicator.hpp"

#include <numeric>

#include "core/stream/dispatch.hpp"
#include "core/stream/window.hpp"
#include "util/thread.hpp"

namespace gpucoll::nccl {
namespace {

bool ends_within(const Completion& task, std::chrono::milliseconds time) {
  return task.wait_for(time) == std::future_status::ready;
}

}  // namespace

Communicator::Communicator(const Config& config, const FindPlace& find_place)
    : handle_{{}, config}, setup_(start_task([this, find_place] { set_up(find_place); })) {}

void Communicator::set_up(const FindPlace& find_place) {
  handle_.place = find_place(stop_.get_token());
  Job& job = *handle_.place.job;
  team_ = job.make_team(handle_);
  const std::shared_ptr comm = begin_stream_comm(job.progress(), team_, job.context());
  on_abort_.emplace(stop_.get_token(), [this] {
    try {
      abort_team(*team_);
    } catch (const std::exception& error) {
      print_line(error.what());  // The kernels have been aborted, but some peer has not been told.
    }
  });
  await_setup(job.progress(), *comm);
}

Communicator::~Communicator() {
  last_task().wait();
  on_abort_.reset();
  if (!team_) return;
  Job& job = *handle_.place.job;
  try {
    // The progress thread may still hold the team, for the set-up's sake.
    job.progress().wait_until([] { return true; });
    stream_comm().resources().wait_until_drained();
  } catch (const std::exception&) {
    // The set-up has failed or the context is broken, so no kernel is running.
  }
  team_->set_stream_comm(nullptr);
  team_.reset();
  try {
    const std::lock_guard lock(job.process().mutex);
    job.process().reclaim();
  } catch (const std::exception&) {
    // The driver frees a broken context's memory along with it.
  }
}

Completion Communicator::last_task() const {
  const std::lock_guard lock(mutex_);
  return last_task_;
}

Completion Communicator::start_task(std::function<void()> work) {
  const auto task = std::make_shared<std::pair<std::function<void()>, std::promise<void>>>();
  task->first = std::move(work);
  Completion completion = task->second.get_future();
  const std::lock_guard lock(mutex_);
  start_thread("gpucoll task", [task, earlier = last_task_] {
    try {
      if (earlier.valid()) earlier.wait();
      std::exchange(task->first,
                    {})();  // What the work holds is released before it counts as done.
      task->second.set_value();
    } catch (...) {
      task->second.set_exception(std::current_exception());
    }
  }).detach();
  return last_task_ = std::move(completion);
}

Job& Communicator::job() const {
  setup_.get();
  return *handle_.place.job;
}

const std::shared_ptr<Team>& Communicator::team() const {
  setup_.get();
  return team_;
}

Communicator::FindPlace Communicator::split(int color, int key) {
  return start_child([this, color, key] {
    using Wish = std::array<int, 2>;
    const Place& place = handle_.place;
    const std::vector wishes =
        job().bootstrap().allgather(place.members, place.rank, mix(place.id, ++splits_),
                                    Writer().value(Wish{color, key}).bytes, stop_.get_token());
    const auto wish_of = [&](int rank) { return Reader(wishes[rank]).value<Wish>(); };
    std::vector<int> ranks;
    for (int rank = 0; color != NCCL_SPLIT_NOCOLOR && rank < std::ssize(wishes); ++rank) {
      if (wish_of(rank)[0] == color) ranks.push_back(rank);
    }
    std::ranges::stable_sort(ranks, {}, wish_of);
    return ranks;
  });
}

Communicator::FindPlace Communicator::shrink(std::span<const int> excluded) {
  std::vector<int> ranks(team()->size());
  std::iota(ranks.begin(), ranks.end(), 0);
  for (const int rank : excluded) {
    if (rank < 0 || rank >= team_->size())
      throw Error(Error::Kind::argument, "there is no rank {} among {}", rank, team_->size());
    if (rank == team_->rank())
      throw Error(Error::Kind::argument, "an excluded rank must not take part in the shrinking");
    std::erase(ranks, rank);
  }
  return start_child([ranks] { return ranks; });
}

/// The members of the child count alike how many children they have had together, so they agree on
/// its id without a message.
Communicator::FindPlace Communicator::start_child(std::function<std::vector<int>()> choose_ranks) {
  const auto child = std::make_shared<Place>();
  const Completion chosen = start_task([this, child, choose_ranks = std::move(choose_ranks)] {
    const std::vector ranks = choose_ranks();
    const Place& parent = handle_.place;
    const uint64_t members = mix(parent.id, std::as_bytes(std::span(ranks)));
    child->job = parent.job;
    child->id = mix(members, ++children_[members]);
    child->rank = static_cast<int>(std::ranges::find(ranks, parent.rank) - ranks.begin());
    for (const int rank : ranks) child->members.push_back(parent.members[rank]);
  });
  return [child, chosen](const std::stop_token& stop) {
    while (!ends_within(chosen, std::chrono::milliseconds(20))) {
      if (stop.stop_requested())
        throw Error(Error::Kind::usage, "the communicator has been aborted");
    }
    chosen.get();
    return std::move(*child);
  };
}

/// The core shares only the links of a job's first communicator.
bool Communicator::can_share() const {
  return !revoked_ && (job().id() == handle_.place.id || config().settings.share != 0);
}

bool Communicator::is_settled() const {
  const Completion last = last_task();
  if (!ends_within(last, {})) return false;
  setup_.get();
  if (revoked_) return true;
  if (!config().blocking) last.get();  // A blocking call has returned its task's error itself.
  if (!finalized_) stream_comm().check_health();
  return true;
}

void Communicator::check_open() const {
  if (finalized_) throw Error(Error::Kind::usage, "the communicator has been finalized");
  if (revoked_) throw Error(Error::Kind::usage, "the communicator has been revoked");
}

Completion Communicator::finalize() {
  check_open();
  finalized_ = true;
  return start_task([this] { stream_comm().resources().wait_until_drained(); });
}

void Communicator::revoke() {
  Team& revoked = *team();
  revoked_ = true;
  abort_team(revoked);
  start_task([this] { stream_comm().resources().wait_until_drained(); });
}

ncclWindow_t Communicator::add_window(void* base, size_t bytes, bool symmetric) {
  check_open();
  const auto registration = std::make_shared<Registration>(Registration{base});
  if (symmetric) {
    start_task([this, registration, bytes] {
      make_window(job().progress(), stream_comm(), Window::Source::application, registration->base,
                  bytes);
      registration->is_mapped = true;
    });
  }
  const auto window = reinterpret_cast<ncclWindow_t>(registration.get());
  const std::lock_guard lock(mutex_);
  windows_[window] = registration;
  return window;
}

std::shared_ptr<Communicator::Registration> Communicator::find_window(ncclWindow_t window) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = windows_.find(window); found != windows_.end()) return found->second;
  throw Error(Error::Kind::argument, "the communicator has no such window or registration");
}

void* Communicator::base_of(ncclWindow_t window) const { return find_window(window)->base; }

void Communicator::remove_window(ncclWindow_t window) {
  const std::shared_ptr registration = find_window(window);
  last_task().wait();
  if (registration->is_mapped) release_window(stream_comm(), registration->base);
  const std::lock_guard lock(mutex_);
  windows_.erase(window);
}

}  // namespace gpucoll::nccl
