// A communicator's life cycle, and its windows.

#include "core/agree/errors.hpp"
#include "core/api/entry.hpp"
#include "core/stream/dispatch.hpp"
#include "core/stream/window.hpp"

using namespace gpucoll;

namespace {

std::shared_ptr<StreamComm> prepare(MPI_Comm comm, uintptr_t context = 0) {
  std::shared_ptr stream_comm = begin_stream_comm(loaded_engine(), team_of(comm), context);
  await_setup(loaded_engine(), *stream_comm);
  return stream_comm;
}

std::shared_ptr<StreamComm> prepared(MPI_Comm comm) {
  std::shared_ptr stream_comm = team_of(comm)->stream_comm();
  if (!stream_comm || !stream_comm->over())
    throw Error(Error::Kind::usage, "the communicator has not been prepared");
  stream_comm->check();
  return stream_comm;
}

/// Returns its base. That is zero if the switch has no room for it.
uintptr_t make_window(StreamComm& stream_comm, Window::Source source, void* base, size_t bytes) {
  Engine& engine = loaded_engine();
  std::unique_lock lock(engine.process().mutex);
  const auto window = std::make_shared<Window>(engine.process(), stream_comm, source, base, bytes);
  lock.unlock();
  await_setup(engine, *window);
  const std::lock_guard planning(stream_comm.resources().mutex);
  if (window->base() != 0) stream_comm.windows.push_back(window);
  return window->base();
}

}  // namespace

gpucoll_result gpucoll_comm_prepare(MPI_Comm comm) {
  return answer([&] { prepare(comm); });
}

gpucoll_result gpucoll_comm_iprepare(MPI_Comm comm) {
  const gpucoll_result begun =
      answer([&] { begin_stream_comm(loaded_engine(), team_of(comm), 0); });
  return begun == GPUCOLL_SUCCESS ? gpucoll_comm_state(comm) : begun;
}

gpucoll_result gpucoll_comm_state(MPI_Comm comm) {
  bool pending = false;
  const gpucoll_result result = answer([&] {
    team_of(comm)->check_open();
    const std::shared_ptr stream_comm = team_of(comm)->stream_comm();
    if (!stream_comm) return;
    if (!stream_comm->over()) loaded_engine().wait_for([] { return true; });
    pending = !stream_comm->over();
    if (pending) return;
    stream_comm->check();
    stream_comm->check_running();
    stream_comm->resources().stream_launcher().drained();  // asking shows a kernel's fault
  });
  return pending ? GPUCOLL_IN_PROGRESS : result;
}

gpucoll_result gpucoll_comm_device(MPI_Comm comm, int* device) {
  return answer([&] {
    out(device) =
        static_cast<int>(prepared(comm)->resources().device_context().device().info().ordinal);
  });
}

gpucoll_result gpucoll_comm_abort(MPI_Comm comm) {
  return answer([&] {
    Team& team = *team_of(comm);
    if (team.closed.exchange(true)) return;
    if (const std::shared_ptr stream_comm = team.stream_comm()) stream_comm->abort();
    Process& process = loaded_engine().process();
    const std::lock_guard lock(process.mutex);
    publish_abort(process, team);
  });
}

gpucoll_result gpucoll_window_register(void* base, size_t bytes, MPI_Comm comm) {
  return answer([&] {
    team_of(comm);
    make_window(*prepare(comm, loaded_engine().process().backend->locate(base).context),
                Window::Source::application, base, bytes);
  });
}

gpucoll_result gpucoll_window_allocate(size_t bytes, MPI_Comm comm, void** base) {
  return answer([&] {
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
  return answer([&] {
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
