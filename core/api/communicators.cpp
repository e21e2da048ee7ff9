// The functions of gpucoll.h that prepare and abort a communicator, and that manage its windows.

#include "core/agree/errors.hpp"
#include "core/api/entry.hpp"
#include "core/stream/dispatch.hpp"
#include "core/stream/window.hpp"

using namespace gpucoll;

namespace {

std::shared_ptr<StreamComm> prepare(MPI_Comm comm, uintptr_t context = 0) {
  std::shared_ptr stream_comm =
      begin_stream_comm(loaded_engine().progress(), team_of(comm), context);
  await_setup(loaded_engine().progress(), *stream_comm);
  return stream_comm;
}

std::shared_ptr<StreamComm> prepared(MPI_Comm comm) {
  std::shared_ptr stream_comm = team_of(comm)->stream_comm();
  if (!stream_comm || !stream_comm->is_over())
    throw Error(Error::Kind::usage, "the communicator has not been prepared");
  stream_comm->check();
  return stream_comm;
}

/// Returns the window's base, which is zero if NVLS could not be set up for it.
uintptr_t make_window(StreamComm& stream_comm, Window::Source source, void* base, size_t bytes) {
  Engine& engine = loaded_engine();
  std::unique_lock lock(engine.process().mutex);
  const auto window = std::make_shared<Window>(stream_comm, source, base, bytes);
  lock.unlock();
  await_setup(engine.progress(), *window);
  const std::lock_guard planning(stream_comm.resources().mutex);
  if (window->base() != 0) stream_comm.windows.push_back(window);
  return window->base();
}

}  // namespace

gpucoll_result gpucoll_comm_prepare(MPI_Comm comm) {
  return guarded_call([&] { prepare(comm); });
}

gpucoll_result gpucoll_comm_iprepare(MPI_Comm comm) {
  const gpucoll_result begun =
      guarded_call([&] { begin_stream_comm(loaded_engine().progress(), team_of(comm), 0); });
  return begun == GPUCOLL_SUCCESS ? gpucoll_comm_state(comm) : begun;
}

gpucoll_result gpucoll_comm_state(MPI_Comm comm) {
  bool pending = false;
  const gpucoll_result result = guarded_call([&] {
    team_of(comm)->check_open();
    const std::shared_ptr stream_comm = team_of(comm)->stream_comm();
    if (!stream_comm) return;
    if (!stream_comm->is_over()) loaded_engine().progress().wait_until([] { return true; });
    pending = !stream_comm->is_over();
    if (pending) return;
    stream_comm->check();
    stream_comm->watchdog().check_calls();
    stream_comm->check_running();
    stream_comm->resources().stream_launcher().drained();  // This throws if a kernel has faulted.
  });
  return pending ? GPUCOLL_IN_PROGRESS : result;
}

gpucoll_result gpucoll_comm_device(MPI_Comm comm, int* device) {
  return guarded_call([&] {
    out(device) =
        static_cast<int>(prepared(comm)->resources().device_context().device().info().ordinal);
  });
}

gpucoll_result gpucoll_comm_abort(MPI_Comm comm) {
  return guarded_call([&] {
    Team& team = *team_of(comm);
    if (!team.close()) return;
    if (const std::shared_ptr stream_comm = team.stream_comm()) stream_comm->abort();
    const std::lock_guard lock(team.process().mutex);
    publish_abort(team);
  });
}

gpucoll_result gpucoll_window_register(void* base, size_t bytes, MPI_Comm comm) {
  return guarded_call([&] {
    team_of(comm);
    make_window(*prepare(comm, loaded_engine().process().backend->locate(base).context),
                Window::Source::application, base, bytes);
  });
}

gpucoll_result gpucoll_window_allocate(size_t bytes, MPI_Comm comm, void** base) {
  return guarded_call([&] {
    void*& result = out(base);
    const std::shared_ptr stream_comm = prepare(comm);
    const bool binds = stream_comm->hardware().links.multicast &&
                       stream_comm->nvls_buffer().buffer != nullptr &&
                       !stream_comm->team().spans_nodes();
    const uintptr_t bound =
        binds ? make_window(*stream_comm, Window::Source::multicast, nullptr, bytes) : 0;
    result = reinterpret_cast<void*>(
        bound != 0 ? bound : make_window(*stream_comm, Window::Source::allocation, nullptr, bytes));
  });
}

gpucoll_result gpucoll_window_release(void* base, MPI_Comm comm) {
  return guarded_call([&] {
    const std::shared_ptr stream_comm = prepared(comm);
    const std::lock_guard lock(stream_comm->resources().mutex);
    const auto window =
        std::ranges::find(stream_comm->windows, reinterpret_cast<uintptr_t>(base), &Window::base);
    if (window == stream_comm->windows.end())
      throw Error(Error::Kind::argument, "no window of this communicator begins there");
    stream_comm->resources().wait_until_drained();
    stream_comm->windows.erase(window);
    stream_comm->resources().device_context().device().reclaim();
  });
}
