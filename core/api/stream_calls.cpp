// The stream calls of gpucoll.h, and their groups.

#include "core/api/entry.hpp"
#include "core/stream/dispatch.hpp"

using namespace gpucoll;

namespace {

struct OpenGroup {
  int depth = 0;
  std::vector<StreamOp> ops;
  std::exception_ptr failure;  ///< The first error in the group.
};

thread_local OpenGroup group;

template <class MakeOp>
gpucoll_result submit(MPI_Comm comm, MakeOp make_op) {
  return guarded_call([&] {
    try {
      std::optional<StreamOp> op = make_op(team_of(comm));
      if (!op) return;
      group.depth > 0 ? group.ops.push_back(std::move(*op))
                      : dispatch(loaded_engine().progress(), {&*op, 1});
    } catch (const std::exception&) {
      if (group.depth > 0 && !group.failure) group.failure = std::current_exception();
      throw;
    }
  });
}

std::vector<StreamOp> close_group() {
  OpenGroup closed = std::exchange(group, {});
  if (closed.failure) std::rethrow_exception(closed.failure);
  return std::move(closed.ops);
}

gpucoll_side side(const void* buffer, size_t count, MPI_Datatype type) {
  gpucoll_side result{};
  result.buffer = const_cast<void*>(buffer);
  result.count = count;
  result.type = type != nullptr ? type : MPI_DATATYPE_NULL;
  return result;
}

/// A side with a block for each rank. Without `displacements`, the blocks follow each other.
gpucoll_side blocks(const void* buffer, const size_t* counts,
                    std::optional<const ptrdiff_t*> displacements, MPI_Datatype type) {
  if (buffer != MPI_IN_PLACE && (counts == nullptr || displacements == nullptr))
    throw Error(Error::Kind::argument, "an array of counts or displacements is null");
  gpucoll_side result = side(buffer, 0, type);
  result.wide_counts = counts;
  result.wide_displacements = displacements.value_or(nullptr);
  return result;
}

MPI_Op or_null(MPI_Op op) { return op != nullptr ? op : MPI_OP_NULL; }

gpucoll_result collective(gpucoll_collective which, const gpucoll_side& send,
                          const gpucoll_side& recv, MPI_Op op, int root, MPI_Comm comm,
                          gpucoll_stream stream) {
  return submit(comm, [&](const std::shared_ptr<Team>& team) {
    return describe_collective(team, {which, GPUCOLL_ON_STREAM, send, recv, op, root, nullptr},
                               stream);
  });
}

gpucoll_result message(const gpucoll_side& buffer, bool sends, int peer, MPI_Comm comm,
                       gpucoll_stream stream) {
  return submit(comm, [&](const std::shared_ptr<Team>& team) {
    return describe_message(team, buffer, sends, peer, stream);
  });
}

}  // namespace

gpucoll_result gpucoll_allreduce(const void* sendbuf, void* recvbuf, size_t count,
                                 MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                                 gpucoll_stream stream) {
  return collective(coll_allreduce, side(sendbuf, count, type), side(recvbuf, count, type),
                    or_null(op), 0, comm, stream);
}

gpucoll_result gpucoll_reduce(const void* sendbuf, void* recvbuf, size_t count, MPI_Datatype type,
                              MPI_Op op, int root, MPI_Comm comm, gpucoll_stream stream) {
  return collective(coll_reduce, side(sendbuf, count, type), side(recvbuf, count, type),
                    or_null(op), root, comm, stream);
}

gpucoll_result gpucoll_reduce_scatter(const void* sendbuf, void* recvbuf, size_t recvcount,
                                      MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                                      gpucoll_stream stream) {
  return collective(coll_reduce_scatter_block, side(sendbuf, recvcount, type),
                    side(recvbuf, recvcount, type), or_null(op), 0, comm, stream);
}

gpucoll_result gpucoll_bcast(void* buffer, size_t count, MPI_Datatype type, int root, MPI_Comm comm,
                             gpucoll_stream stream) {
  return collective(coll_bcast, {}, side(buffer, count, type), nullptr, root, comm, stream);
}

gpucoll_result gpucoll_allgather(const void* sendbuf, size_t sendcount, MPI_Datatype sendtype,
                                 void* recvbuf, size_t recvcount, MPI_Datatype recvtype,
                                 MPI_Comm comm, gpucoll_stream stream) {
  return collective(coll_allgather, side(sendbuf, sendcount, sendtype),
                    side(recvbuf, recvcount, recvtype), nullptr, 0, comm, stream);
}

gpucoll_result gpucoll_alltoall(const void* sendbuf, size_t sendcount, MPI_Datatype sendtype,
                                void* recvbuf, size_t recvcount, MPI_Datatype recvtype,
                                MPI_Comm comm, gpucoll_stream stream) {
  return collective(coll_alltoall, side(sendbuf, sendcount, sendtype),
                    side(recvbuf, recvcount, recvtype), nullptr, 0, comm, stream);
}

gpucoll_result gpucoll_gather(const void* sendbuf, size_t sendcount, MPI_Datatype sendtype,
                              void* recvbuf, size_t recvcount, MPI_Datatype recvtype, int root,
                              MPI_Comm comm, gpucoll_stream stream) {
  return collective(coll_gather, side(sendbuf, sendcount, sendtype),
                    side(recvbuf, recvcount, recvtype), nullptr, root, comm, stream);
}

gpucoll_result gpucoll_scatter(const void* sendbuf, size_t sendcount, MPI_Datatype sendtype,
                               void* recvbuf, size_t recvcount, MPI_Datatype recvtype, int root,
                               MPI_Comm comm, gpucoll_stream stream) {
  return collective(coll_scatter, side(sendbuf, sendcount, sendtype),
                    side(recvbuf, recvcount, recvtype), nullptr, root, comm, stream);
}

gpucoll_result gpucoll_allgatherv(const void* sendbuf, size_t sendcount, MPI_Datatype sendtype,
                                  void* recvbuf, const size_t recvcounts[],
                                  const ptrdiff_t displs[], MPI_Datatype recvtype, MPI_Comm comm,
                                  gpucoll_stream stream) {
  return submit(comm, [&](const std::shared_ptr<Team>& team) {
    return describe_collective(
        team,
        {coll_allgatherv, GPUCOLL_ON_STREAM, side(sendbuf, sendcount, sendtype),
         blocks(recvbuf, recvcounts, displs, recvtype), nullptr, 0, nullptr},
        stream);
  });
}

gpucoll_result gpucoll_alltoallv(const void* sendbuf, const size_t sendcounts[],
                                 const ptrdiff_t sdispls[], MPI_Datatype sendtype, void* recvbuf,
                                 const size_t recvcounts[], const ptrdiff_t rdispls[],
                                 MPI_Datatype recvtype, MPI_Comm comm, gpucoll_stream stream) {
  return submit(comm, [&](const std::shared_ptr<Team>& team) {
    return describe_collective(
        team,
        {coll_alltoallv, GPUCOLL_ON_STREAM, blocks(sendbuf, sendcounts, sdispls, sendtype),
         blocks(recvbuf, recvcounts, rdispls, recvtype), nullptr, 0, nullptr},
        stream);
  });
}

gpucoll_result gpucoll_reduce_scatterv(const void* sendbuf, void* recvbuf,
                                       const size_t recvcounts[], MPI_Datatype type, MPI_Op op,
                                       MPI_Comm comm, gpucoll_stream stream) {
  return submit(comm, [&](const std::shared_ptr<Team>& team) {
    gpucoll_side send = blocks(nullptr, recvcounts, std::nullopt, type);
    send.buffer = const_cast<void*>(sendbuf);
    return describe_collective(
        team,
        {coll_reduce_scatter, GPUCOLL_ON_STREAM, send,
         side(recvbuf, recvcounts[team->rank()], type), or_null(op), 0, nullptr},
        stream);
  });
}

gpucoll_result gpucoll_send(const void* buffer, size_t count, MPI_Datatype type, int dest,
                            MPI_Comm comm, gpucoll_stream stream) {
  return message(side(buffer, count, type), true, dest, comm, stream);
}

gpucoll_result gpucoll_recv(void* buffer, size_t count, MPI_Datatype type, int source,
                            MPI_Comm comm, gpucoll_stream stream) {
  return message(side(buffer, count, type), false, source, comm, stream);
}

gpucoll_result gpucoll_group_start() {
  ++group.depth;
  return GPUCOLL_SUCCESS;
}

gpucoll_result gpucoll_group_end() {
  return guarded_call([] {
    if (group.depth == 0) throw Error(Error::Kind::usage, "this thread has no group to end");
    if (--group.depth > 0) return;
    const std::vector<StreamOp> ops = close_group();
    dispatch(loaded_engine().progress(), ops);
  });
}

gpucoll_result gpucoll_group_estimate(double* seconds) {
  return guarded_call([&] {
    if (group.depth != 1)
      throw Error(Error::Kind::usage, "only an outermost group can be estimated");
    const std::vector<StreamOp> ops = close_group();
    out(seconds) = estimate(loaded_engine().progress(), ops);
  });
}
