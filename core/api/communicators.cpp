// A communicator's life cycle, and its windows.

#include "core/agree/errors.hpp"
#include "core/api/entry.hpp"
#include "core/stream/dispatch.hpp"
#include "core/stream/window.hpp"

using namespace gpucoll;

namespace {

std::shared_ptr<Track> prepare(MPI_Comm comm, uintptr_t context = 0) {
  std::shared_ptr track = begin_track(loaded_engine(), team_of(comm), context);
  await_meeting(loaded_engine(), *track);
  return track;
}

std::shared_ptr<Track> prepared(MPI_Comm comm) {
  std::shared_ptr track = team_of(comm)->track();
  if (!track || !track->over())
    throw Error(Error::Kind::usage, "the communicator has not been prepared");
  track->check();
  return track;
}

/// Returns its base. That is zero if the switch has no room for it.
uintptr_t make_region(Track& track, Region::Source source, void* base, size_t bytes) {
  Engine& engine = loaded_engine();
  std::unique_lock lock(engine.process().mutex);
  const auto region = std::make_shared<Region>(engine.process(), track, source, base, bytes);
  lock.unlock();
  await_meeting(engine, *region);
  const std::lock_guard planning(track.rig().mutex);
  if (region->base() != 0) track.regions.push_back(region);
  return region->base();
}

}  // namespace

gpucoll_result gpucoll_comm_prepare(MPI_Comm comm) {
  return answer([&] { prepare(comm); });
}

gpucoll_result gpucoll_comm_iprepare(MPI_Comm comm) {
  const gpucoll_result begun = answer([&] { begin_track(loaded_engine(), team_of(comm), 0); });
  return begun == GPUCOLL_SUCCESS ? gpucoll_comm_state(comm) : begun;
}

gpucoll_result gpucoll_comm_state(MPI_Comm comm) {
  bool pending = false;
  const gpucoll_result result = answer([&] {
    team_of(comm)->check_open();
    const std::shared_ptr track = team_of(comm)->track();
    if (!track) return;
    if (!track->over()) loaded_engine().wait_for([] { return true; });
    pending = !track->over();
    if (pending) return;
    track->check();
    track->check_running();
    track->rig().sequencer().drained();  // asking shows a kernel's fault
  });
  return pending ? GPUCOLL_IN_PROGRESS : result;
}

gpucoll_result gpucoll_comm_device(MPI_Comm comm, int* device) {
  return answer([&] {
    out(device) = static_cast<int>(prepared(comm)->rig().device_context().device().info().ordinal);
  });
}

gpucoll_result gpucoll_comm_abort(MPI_Comm comm) {
  return answer([&] {
    Team& team = *team_of(comm);
    if (team.closed.exchange(true)) return;
    if (const std::shared_ptr track = team.track()) track->abort();
    Process& process = loaded_engine().process();
    const std::lock_guard lock(process.mutex);
    publish_abort(process, team);
  });
}

gpucoll_result gpucoll_window_register(void* base, size_t bytes, MPI_Comm comm) {
  return answer([&] {
    team_of(comm);
    make_region(*prepare(comm, loaded_engine().process().backend->locate(base).context),
                Region::Source::application, base, bytes);
  });
}

gpucoll_result gpucoll_window_allocate(size_t bytes, MPI_Comm comm, void** base) {
  return answer([&] {
    void*& result = out(base);
    const std::shared_ptr track = prepare(comm);
    const bool binds = track->hardware().links.multicast && track->nvls_buffer() != nullptr &&
                       !track->team().spans_nodes();
    const uintptr_t bound =
        binds ? make_region(*track, Region::Source::multicast, nullptr, bytes) : 0;
    result = reinterpret_cast<void*>(
        bound != 0 ? bound : make_region(*track, Region::Source::allocation, nullptr, bytes));
  });
}

gpucoll_result gpucoll_window_release(void* base, MPI_Comm comm) {
  return answer([&] {
    const std::shared_ptr track = prepared(comm);
    const std::lock_guard lock(track->rig().mutex);
    const auto region =
        std::ranges::find(track->regions, reinterpret_cast<uintptr_t>(base), &Region::base);
    if (region == track->regions.end())
      throw Error(Error::Kind::argument, "no window of this communicator begins there");
    track->rig().wait_until_drained();
    track->regions.erase(region);
    track->rig().device_context().device().reclaim();
  });
}
