/* gpucoll's optional C interface: collectives that are ordered on a CUDA stream, on an MPI_Comm.
 * docs/api.md is its reference. */
#ifndef GPUCOLL_H
#define GPUCOLL_H

#include <mpi.h>
#include <stddef.h>

/* NOLINTBEGIN(modernize-macro-to-enum): #if must be able to read them */
#define GPUCOLL_VERSION_MAJOR 1
#define GPUCOLL_VERSION_MINOR 0
#define GPUCOLL_VERSION_PATCH 0
/* NOLINTEND(modernize-macro-to-enum) */
#define GPUCOLL_VERSION_STRING "1.0.0"
/* A version as one number, for comparisons: GPUCOLL_VERSION >= GPUCOLL_MAKE_VERSION(1, 0, 0). */
#define GPUCOLL_MAKE_VERSION(major, minor, patch) ((major)*10000 + (minor)*100 + (patch))
#define GPUCOLL_VERSION \
  GPUCOLL_MAKE_VERSION(GPUCOLL_VERSION_MAJOR, GPUCOLL_VERSION_MINOR, GPUCOLL_VERSION_PATCH)

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using): this is C */

/* The same type as cudaStream_t and CUstream. */
typedef struct CUstream_st* gpucoll_stream;

typedef enum {
  GPUCOLL_SUCCESS = 0,
  GPUCOLL_ERR_CUDA = 1,
  GPUCOLL_ERR_SYSTEM = 2,
  GPUCOLL_ERR_INTERNAL = 3,
  GPUCOLL_ERR_ARGUMENT = 4,
  GPUCOLL_ERR_USAGE = 5,
  GPUCOLL_ERR_REMOTE = 6,
  GPUCOLL_IN_PROGRESS = 7
} gpucoll_result;

/* Returns the GPUCOLL_VERSION of the library that is loaded. It works before MPI_Init too. */
int gpucoll_get_version(void);

const char* gpucoll_result_string(gpucoll_result result);
/* Describes the cause of this thread's last error. */
const char* gpucoll_last_error(void);

/* Stream calls. Each takes the arguments of its MPI counterpart, and is queued on `stream`. */

gpucoll_result gpucoll_allreduce(const void* sendbuf, void* recvbuf, size_t count,
                                 MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                                 gpucoll_stream stream);
gpucoll_result gpucoll_reduce(const void* sendbuf, void* recvbuf, size_t count, MPI_Datatype type,
                              MPI_Op op, int root, MPI_Comm comm, gpucoll_stream stream);
/* Works like MPI_Reduce_scatter_block. */
gpucoll_result gpucoll_reduce_scatter(const void* sendbuf, void* recvbuf, size_t recvcount,
                                      MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                                      gpucoll_stream stream);
gpucoll_result gpucoll_bcast(void* buffer, size_t count, MPI_Datatype type, int root, MPI_Comm comm,
                             gpucoll_stream stream);
gpucoll_result gpucoll_allgather(const void* sendbuf, size_t sendcount, MPI_Datatype sendtype,
                                 void* recvbuf, size_t recvcount, MPI_Datatype recvtype,
                                 MPI_Comm comm, gpucoll_stream stream);
gpucoll_result gpucoll_alltoall(const void* sendbuf, size_t sendcount, MPI_Datatype sendtype,
                                void* recvbuf, size_t recvcount, MPI_Datatype recvtype,
                                MPI_Comm comm, gpucoll_stream stream);
gpucoll_result gpucoll_gather(const void* sendbuf, size_t sendcount, MPI_Datatype sendtype,
                              void* recvbuf, size_t recvcount, MPI_Datatype recvtype, int root,
                              MPI_Comm comm, gpucoll_stream stream);
gpucoll_result gpucoll_scatter(const void* sendbuf, size_t sendcount, MPI_Datatype sendtype,
                               void* recvbuf, size_t recvcount, MPI_Datatype recvtype, int root,
                               MPI_Comm comm, gpucoll_stream stream);
/* In these three, displacements count elements. The arrays are read before the call returns. */
gpucoll_result gpucoll_allgatherv(const void* sendbuf, size_t sendcount, MPI_Datatype sendtype,
                                  void* recvbuf, const size_t recvcounts[],
                                  const ptrdiff_t displs[], MPI_Datatype recvtype, MPI_Comm comm,
                                  gpucoll_stream stream);
gpucoll_result gpucoll_alltoallv(const void* sendbuf, const size_t sendcounts[],
                                 const ptrdiff_t sdispls[], MPI_Datatype sendtype, void* recvbuf,
                                 const size_t recvcounts[], const ptrdiff_t rdispls[],
                                 MPI_Datatype recvtype, MPI_Comm comm, gpucoll_stream stream);
/* Works like MPI_Reduce_scatter. */
gpucoll_result gpucoll_reduce_scatterv(const void* sendbuf, void* recvbuf,
                                       const size_t recvcounts[], MPI_Datatype type, MPI_Op op,
                                       MPI_Comm comm, gpucoll_stream stream);
/* Sends and receives have no tags: messages between two ranks match in order. The communicator must
 * already be set up, for example by gpucoll_comm_prepare. */
gpucoll_result gpucoll_send(const void* buffer, size_t count, MPI_Datatype type, int dest,
                            MPI_Comm comm, gpucoll_stream stream);
gpucoll_result gpucoll_recv(void* buffer, size_t count, MPI_Datatype type, int source,
                            MPI_Comm comm, gpucoll_stream stream);

/* Groups. A thread's stream calls are collected, and run together when the outermost group ends. */

gpucoll_result gpucoll_group_start(void);
gpucoll_result gpucoll_group_end(void);
/* Ends the outermost group without running it, and gives the cost model's time for it. */
gpucoll_result gpucoll_group_estimate(double* seconds);

/* Datatypes and operations, for stream calls and for MPI's collectives. Call these after MPI_Init.
 * They return null handles if Open MPI has not loaded gpucoll. Do not free the handles. */

MPI_Datatype gpucoll_float16(void);
MPI_Datatype gpucoll_bfloat16(void);
MPI_Datatype gpucoll_float8_e4m3(void);
MPI_Datatype gpucoll_float8_e5m2(void);
MPI_Op gpucoll_sum(void);
MPI_Op gpucoll_prod(void);
MPI_Op gpucoll_min(void);
MPI_Op gpucoll_max(void);
MPI_Op gpucoll_avg(void);

typedef enum {
  GPUCOLL_SCALAR_ON_HOST = 0,  /* gpucoll_premul_sum reads the scalar at once. */
  GPUCOLL_SCALAR_ON_DEVICE = 1 /* Each collective reads the scalar when it runs. */
} gpucoll_residence;

/* Creates a sum in which this rank's input is first multiplied by a scalar of `type`. Free the
 * operation with MPI_Op_free. */
gpucoll_result gpucoll_premul_sum(const void* scalar, MPI_Datatype type,
                                  gpucoll_residence residence, MPI_Op* op);

/* Windows: memory on which stream calls can be zero-copy. All ranks create one, of equal size. */

gpucoll_result gpucoll_window_register(void* base, size_t bytes, MPI_Comm comm);
gpucoll_result gpucoll_window_allocate(size_t bytes, MPI_Comm comm, void** base);
/* Waits for the communicator's stream calls, and frees the memory if gpucoll allocated it. */
gpucoll_result gpucoll_window_release(void* base, MPI_Comm comm);

/* Life cycle. */

/* Sets a communicator up for stream calls on the current device, as its first stream collective
 * would. All of its ranks must make this call. */
gpucoll_result gpucoll_comm_prepare(MPI_Comm comm);
/* Starts that set-up. Until it ends, this and gpucoll_comm_state return GPUCOLL_IN_PROGRESS. */
gpucoll_result gpucoll_comm_iprepare(MPI_Comm comm);
/* Returns the communicator's asynchronous error, if it has one. */
gpucoll_result gpucoll_comm_state(MPI_Comm comm);
gpucoll_result gpucoll_comm_device(MPI_Comm comm, int* device);
/* Ends this rank's pending work without waiting for peers. Only MPI_Comm_free should follow. */
gpucoll_result gpucoll_comm_abort(MPI_Comm comm);

/* NOLINTEND(modernize-use-using) */

#ifdef __cplusplus
}
#endif

#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION > 0
#error "gpucoll.h takes Open MPI's own handles, so build with mpicc and not for the standard ABI."
#endif

#endif
