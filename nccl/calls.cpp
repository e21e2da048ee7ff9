// NCCL's collectives, sends and receives, as stream calls, and its premultiplied sums.

#include "nccl/entry.hpp"

namespace gpucoll::nccl {
namespace {

/// The arguments that all of NCCL's collectives have.
struct Arguments {
  const void* send;
  void* recv;
  size_t count;
  ncclDataType_t type;
  ncclComm_t comm;
  cudaStream_t stream;

  [[nodiscard]] gpucoll_side side(const void* buffer) const {
    gpucoll_side result{};
    result.buffer = const_cast<void*>(buffer);
    result.count = count;
    result.type = type_handle(type);
    return result;
  }
};

/// The core's Bcast has one buffer, so the root first copies its data to where the result goes.
void fill_root_buffer(StreamOp& op, const Arguments& given) {
  const StreamOp source =
      describe_message(op.team, given.side(given.send), true, op.team->rank(), op.stream).value();
  op.beforehand = Piece{}.transfer({source.input[0].offset, false}, {op.input[0].offset, false}, 0,
                                   op.bytes, nullptr);
}

/// Where NCCL works in place, the buffers overlap as they do in the core with MPI_IN_PLACE. Only an
/// Alltoall must be told so.
ncclResult_t run_collective(const char* function, gpucoll_collective collective,
                            const Arguments& given, int root = 0,
                            std::optional<ncclRedOp_t> reduction = std::nullopt) {
  return enter(function, [&] {
    const std::shared_ptr comm = find_handle(given.comm);
    comm->check_open();
    const bool in_place = given.send == given.recv;
    const gpucoll_args args{
        collective,
        GPUCOLL_ON_STREAM,
        given.side(collective == coll_alltoall && in_place ? in_place_handle() : given.send),
        given.side(given.recv),
        reduction ? comm->job().op_handle(*reduction) : nullptr,
        root,
        nullptr};
    std::optional op = describe_collective(comm->team(), args, given.stream);
    if (!op) return;
    if (collective == coll_bcast && !in_place && root == op->team->rank())
      fill_root_buffer(*op, given);
    submit(comm, std::move(*op));
  });
}

ncclResult_t run_message(const char* function, bool sends, int peer, const Arguments& given) {
  return enter(function, [&] {
    const std::shared_ptr comm = find_handle(given.comm);
    comm->check_open();
    if (peer < 0) throw Error(Error::Kind::argument, "there is no rank {}", peer);
    std::optional op = describe_message(comm->team(), given.side(sends ? given.send : given.recv),
                                        sends, peer, given.stream);
    if (op) submit(comm, std::move(*op));
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return run_collective(__func__, coll_allreduce, {send, recv, count, type, comm, stream}, 0, op);
}

ncclResult_t ncclReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return run_collective(__func__, coll_reduce, {send, recv, count, type, comm, stream}, root, op);
}

ncclResult_t ncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return run_collective(__func__, coll_reduce_scatter_block,
                        {send, recv, count, type, comm, stream}, 0, op);
}

ncclResult_t ncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return run_collective(__func__, coll_bcast, {send, recv, count, type, comm, stream}, root);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return run_collective(__func__, coll_bcast, {buffer, buffer, count, type, comm, stream}, root);
}

ncclResult_t ncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return run_collective(__func__, coll_allgather, {send, recv, count, type, comm, stream});
}

ncclResult_t ncclAlltoAll(const void* send, void* recv, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return run_collective(__func__, coll_alltoall, {send, recv, count, type, comm, stream});
}

ncclResult_t ncclGather(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return run_collective(__func__, coll_gather, {send, recv, count, type, comm, stream}, root);
}

ncclResult_t ncclScatter(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream) {
  return run_collective(__func__, coll_scatter, {send, recv, count, type, comm, stream}, root);
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return run_message(__func__, true, peer, {send, nullptr, count, type, comm, stream});
}

ncclResult_t ncclRecv(void* recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return run_message(__func__, false, peer, {nullptr, recv, count, type, comm, stream});
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return enter(__func__, [&] {
    const std::shared_ptr owner = find_handle(comm);
    const Process& process = owner->job().process();
    gpucoll_layout layout{};
    process.services.type.layout(type_handle(type), &layout);
    const auto element = static_cast<uint8_t>(process.op_registry.element(type_handle(type)));
    if (scalar == nullptr || static_cast<unsigned>(residence) > ncclScalarHostImmediate)
      throw Error(Error::Kind::argument, "the scalar is null, or its residence is unknown");
    Scale scale{};
    if (residence == ncclScalarHostImmediate) {
      std::memcpy(&scale.factor, scalar, layout.size);
    } else {
      scale.factor_at =
          static_cast<const std::byte*>(scalar) + process.backend->locate(scalar).alias;
    }
    ncclRedOp_t& result = pointee(op);
    result = owner->job().add_op({{element, GPUCOLL_SUM}, Scaling::premultiplied, scale});
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return enter(__func__, [&] { find_handle(comm)->job().remove_op(op); });
}

}  // extern "C"
}  // namespace gpucoll::nccl
