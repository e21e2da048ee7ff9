// The functions of gpucoll.h that prepare and abort a communicator, and that manage its windows.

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

uintptr_t add_window(StreamComm& stream_comm, Window::Source source, void* base, size_t bytes) {
  return make_window(loaded_engine().progress(), stream_comm, source, base, bytes);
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
    if (!pending) stream_comm->check_health();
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
  return guarded_call([&] { abort_team(*team_of(comm)); });
}

gpucoll_result gpucoll_window_register(void* base, size_t bytes, MPI_Comm comm) {
  return guarded_call([&] {
    team_of(comm);
    add_window(*prepare(comm, loaded_engine().process().backend->locate(base).context),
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
        binds ? add_window(*stream_comm, Window::Source::multicast, nullptr, bytes) : 0;
    result = reinterpret_cast<void*>(
        bound != 0 ? bound : add_window(*stream_comm, Window::Source::allocation, nullptr, bytes));
  });
}

gpucoll_result gpucoll_window_release(void* base, MPI_Comm comm) {
  return guarded_call([&] { release_window(*prepared(comm), base); });
}
