/* Converts the arguments of Open MPI's 67 coll functions to a `gpucoll_args`, and back for a stock
 * component. Each kind of argument list is spelt three ways: as PARAMETERS, as the FIELDS of a
 * `gpucoll_args`, and as the ARGUMENTS read back from one. Every list ends in a comma. */

#include "coll_gpucoll.h"

typedef struct ompi_datatype_t* Type;

/* clang-format off */
#define SEND_PARAMETERS const void* sbuf, gpucoll_count scount, Type stype,
#define SEND_FIELDS .send = {.buffer = (void*)sbuf, .count = scount, .type = stype},
#define SEND_ARGUMENTS send->buffer, send->count, send->type,

#define RECV_PARAMETERS void* rbuf, gpucoll_count rcount, Type rtype,
#define RECV_FIELDS .recv = {.buffer = rbuf, .count = rcount, .type = rtype},
#define RECV_ARGUMENTS recv->buffer, recv->count, recv->type,

/* An array of counts and one of displacements. `kind` is `displacements` or `aints`. */
#define ARRAY_PARAMETERS(s, kind) gpucoll_counts s##counts, gpucoll_##kind s##disps
#define ARRAY_FIELDS(s, kind) GPUCOLL_FIELDS_counts(s##counts), GPUCOLL_FIELDS_##kind(s##disps)
#define ARRAY_ARGUMENTS(side, kind) GPUCOLL_OF_counts(side), GPUCOLL_OF_##kind(side)

#define SENDV_PARAMETERS const void* sbuf, ARRAY_PARAMETERS(s, displacements), Type stype,
#define SENDV_FIELDS .send = {(void*)sbuf, .type = stype, ARRAY_FIELDS(s, displacements)},
#define SENDV_ARGUMENTS send->buffer, ARRAY_ARGUMENTS(send, displacements), send->type,

#define RECVV_PARAMETERS void* rbuf, ARRAY_PARAMETERS(r, displacements), Type rtype,
#define RECVV_FIELDS .recv = {rbuf, .type = rtype, ARRAY_FIELDS(r, displacements)},
#define RECVV_ARGUMENTS recv->buffer, ARRAY_ARGUMENTS(recv, displacements), recv->type,

#define TYPED_PARAMETERS(kind)                                     \
  const void* sbuf, ARRAY_PARAMETERS(s, kind), const Type* stypes, \
  void* rbuf, ARRAY_PARAMETERS(r, kind), const Type* rtypes,
#define TYPED_FIELDS(kind)                                                     \
  .send = {(void*)sbuf, ARRAY_FIELDS(s, kind), .types = (void* const*)stypes}, \
  .recv = {rbuf, ARRAY_FIELDS(r, kind), .types = (void* const*)rtypes},
#define TYPED_ARGUMENTS(kind)                                          \
  send->buffer, ARRAY_ARGUMENTS(send, kind), (const Type*)send->types, \
  recv->buffer, ARRAY_ARGUMENTS(recv, kind), (const Type*)recv->types,

#define W_PARAMETERS TYPED_PARAMETERS(displacements)
#define W_FIELDS TYPED_FIELDS(displacements)
#define W_ARGUMENTS TYPED_ARGUMENTS(displacements)

#define WIDE_W_PARAMETERS TYPED_PARAMETERS(aints)
#define WIDE_W_FIELDS TYPED_FIELDS(aints)
#define WIDE_W_ARGUMENTS TYPED_ARGUMENTS(aints)

#define REDUCE_PARAMETERS const void* sbuf, void* rbuf, gpucoll_count count, Type type, ompi_op_t* op,
#define REDUCE_FIELDS                                  \
  .send = {(void*)sbuf, .count = count, .type = type}, \
  .recv = {rbuf, .count = count, .type = type}, .op = op,
#define REDUCE_ARGUMENTS send->buffer, recv->buffer, send->count, send->type, args->op,

#define REDUCEV_PARAMETERS const void* sbuf, void* rbuf, gpucoll_counts all, Type type, ompi_op_t* op,
#define REDUCEV_FIELDS                                             \
  .send = {(void*)sbuf, .type = type, GPUCOLL_FIELDS_counts(all)}, \
  .recv = {rbuf, .count = GPUCOLL_COUNT_AT(all, ompi_comm_rank(comm)), .type = type}, .op = op,
#define REDUCEV_ARGUMENTS send->buffer, recv->buffer, GPUCOLL_OF_counts(send), send->type, args->op,

#define ROOT_PARAMETERS int root,
#define ROOT_FIELDS .root = root,
#define ROOT_ARGUMENTS args->root,

#define NONE_PARAMETERS
#define NONE_FIELDS
#define NONE_ARGUMENTS

#define SIGNATURES(X)                            \
  X(allgather,            SEND,    RECV,  NONE) \
  X(allgatherv,           SEND,    RECVV, NONE) \
  X(allreduce,            REDUCE,  NONE,  NONE) \
  X(alltoall,             SEND,    RECV,  NONE) \
  X(alltoallv,            SENDV,   RECVV, NONE) \
  X(alltoallw,            W,       NONE,  NONE) \
  X(barrier,              NONE,    NONE,  NONE) \
  X(bcast,                RECV,    NONE,  ROOT) \
  X(exscan,               REDUCE,  NONE,  NONE) \
  X(gather,               SEND,    RECV,  ROOT) \
  X(gatherv,              SEND,    RECVV, ROOT) \
  X(reduce,               REDUCE,  NONE,  ROOT) \
  X(reduce_scatter,       REDUCEV, NONE,  NONE) \
  X(reduce_scatter_block, REDUCE,  NONE,  NONE) \
  X(scan,                 REDUCE,  NONE,  NONE) \
  X(scatter,              SEND,    RECV,  ROOT) \
  X(scatterv,             SENDV,   RECV,  ROOT) \
  X(neighbor_allgather,   SEND,    RECV,  NONE) \
  X(neighbor_allgatherv,  SEND,    RECVV, NONE) \
  X(neighbor_alltoall,    SEND,    RECV,  NONE) \
  X(neighbor_alltoallv,   SENDV,   RECVV, NONE) \
  X(neighbor_alltoallw,   WIDE_W,  NONE,  NONE)
/* clang-format on */

static int enter(mca_coll_base_module_t* module, const struct gpucoll_args* args,
                 ompi_request_t** request) {
  return gpucoll_call(((mca_coll_gpucoll_module_t*)module)->team, args, (void**)request);
}

#define ALL(what, a, b, c) a##_##what b##_##what c##_##what

#define DEFINE_ENTRIES(name, a, b, c)                                                              \
  static int name(ALL(PARAMETERS, a, b, c) ompi_communicator_t* comm,                              \
                  mca_coll_base_module_t* module) {                                                \
    (void)comm;                                                                                    \
    const struct gpucoll_args args = {coll_##name, ALL(FIELDS, a, b, c).form = GPUCOLL_BLOCKING};  \
    return enter(module, &args, NULL);                                                             \
  }                                                                                                \
  static int i##name(ALL(PARAMETERS, a, b, c) ompi_communicator_t* comm, ompi_request_t** request, \
                     mca_coll_base_module_t* module) {                                             \
    (void)comm;                                                                                    \
    const struct gpucoll_args args = {coll_##name,                                                 \
                                      ALL(FIELDS, a, b, c).form = GPUCOLL_NONBLOCKING};            \
    return enter(module, &args, request);                                                          \
  }                                                                                                \
  static int name##_init(ALL(PARAMETERS, a, b, c) ompi_communicator_t* comm, ompi_info_t* info,    \
                         ompi_request_t** request, mca_coll_base_module_t* module) {               \
    (void)comm;                                                                                    \
    const struct gpucoll_args args = {coll_##name, ALL(FIELDS, a, b, c).form = GPUCOLL_PERSISTENT, \
                                      .info = info};                                               \
    return enter(module, &args, request);                                                          \
  }

SIGNATURES(DEFINE_ENTRIES)

static int reduce_local(REDUCE_PARAMETERS mca_coll_base_module_t* module) {
  const struct gpucoll_args args = {coll_reduce_local, REDUCE_FIELDS.form = GPUCOLL_BLOCKING};
  return enter(module, &args, NULL);
}

void mca_coll_gpucoll_set_functions(mca_coll_base_module_t* module) {
#define FILL(name)                \
  module->coll_##name = name;     \
  module->coll_i##name = i##name; \
  module->coll_##name##_init = name##_init;
  GPUCOLL_COLLECTIVES(FILL)
  module->coll_reduce_local = reduce_local;
}

/* Where the coll/han of Open MPI 4.1 cannot serve a communicator, it replaces itself in the
 * communicator's table and calls through the table again, which would lead back to han for ever.
 * So han gets its table entry back during its call, and whatever it leaves there becomes the stock
 * function. Han also moves the entry's reference to the new module, so no count changes here. */
#define CALL_HAN(name, a, b, c)                                                        \
  case coll_##name: {                                                                  \
    SWAP(table->coll_##name, stock->coll_##name);                                      \
    SWAP(table->coll_##name##_module, stock->coll_##name##_module);                    \
    const int error =                                                                  \
        table->coll_##name(ALL(ARGUMENTS, a, b, c) comm, table->coll_##name##_module); \
    SWAP(table->coll_##name, stock->coll_##name);                                      \
    SWAP(table->coll_##name##_module, stock->coll_##name##_module);                    \
    return error;                                                                      \
  }
#define SWAP(a, b)                 \
  do {                             \
    __typeof__(a) const first = a; \
    a = b;                         \
    b = first;                     \
  } while (0)

static int call_han(mca_coll_gpucoll_module_t* module, const struct gpucoll_args* args) {
  ompi_communicator_t* comm = module->comm;
  mca_coll_base_comm_coll_t* table = comm->c_coll;
  mca_coll_base_comm_coll_t* stock = &module->stock;
  const struct gpucoll_side* send = &args->send;
  const struct gpucoll_side* recv = &args->recv;
  switch (args->collective) {
    SIGNATURES(CALL_HAN)
    default: return MPI_ERR_INTERN;
  }
}

int mca_coll_gpucoll_call_stock(void* handle, const struct gpucoll_args* args, void** request) {
  mca_coll_gpucoll_module_t* module = handle;
  ompi_communicator_t* comm = module->comm;
  const mca_coll_base_comm_coll_t* stock = &module->stock;
  const struct gpucoll_side* send = &args->send;
  const struct gpucoll_side* recv = &args->recv;
  ompi_request_t** result = (ompi_request_t**)request;

#define STOCK(slot, ...) stock->coll_##slot(__VA_ARGS__, stock->coll_##slot##_module)
#define CALL(name, a, b, c)                                                                  \
  case coll_##name:                                                                          \
    switch (args->form) {                                                                    \
      case GPUCOLL_BLOCKING:                                                                 \
        if (stock->coll_##name##_module == module->han) return call_han(module, args);       \
        return STOCK(name, ALL(ARGUMENTS, a, b, c) comm);                                    \
      case GPUCOLL_NONBLOCKING: return STOCK(i##name, ALL(ARGUMENTS, a, b, c) comm, result); \
      default: return STOCK(name##_init, ALL(ARGUMENTS, a, b, c) comm, args->info, result);  \
    }
  switch (args->collective) {
    SIGNATURES(CALL)
    default: return stock->coll_reduce_local(REDUCE_ARGUMENTS stock->coll_reduce_local_module);
  }
}
