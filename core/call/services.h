/* A collective's arguments, and the services that the program which hosts the core provides.
 *
 * The core includes no MPI header. Communicators, datatypes, operations and requests are opaque
 * pointers to it. It calls a service only on a thread that is inside an MPI call, unless that
 * service says otherwise. */
#ifndef GPUCOLL_CORE_CALL_SERVICES_H
#define GPUCOLL_CORE_CALL_SERVICES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/program/reducer.h"
#include "util/settings.h"

#ifdef __cplusplus
extern "C" {
#endif

enum gpucoll_form { GPUCOLL_BLOCKING, GPUCOLL_NONBLOCKING, GPUCOLL_PERSISTENT, GPUCOLL_ON_STREAM };

/* The send or the receive arguments of a call. What a collective lacks is zero. */
struct gpucoll_side {
  void* buffer;
  size_t count;
  void* type;
  const int* counts;
  const int* displacements;
  const ptrdiff_t* wide_displacements;
  void* const* types;
  const size_t* wide_counts;
};

struct gpucoll_args {
  enum gpucoll_collective collective;
  enum gpucoll_form form;
  struct gpucoll_side send;
  struct gpucoll_side recv; /* also Bcast's one buffer */
  void* op;
  int root;
  void* info;
};

struct gpucoll_comm {
  void* handle; /* what the services take as `comm` */
  void* object; /* retaining it keeps the handle alive */
  int rank;
  int size;
  int remote_size; /* zero for an intracommunicator */
  /* The same on all members, and different for any two live communicators of a process. */
  uint64_t id[2];
};

struct gpucoll_layout {
  uint64_t size;
  int64_t extent;
  int64_t true_lower_bound;
  int64_t true_extent;
  bool dense; /* one element is one stretch of memory */
};

/* Calls on datatypes and operations. */
struct gpucoll_type_services {
  void (*layout)(void* type, struct gpucoll_layout* layout);
  /* Visits the stretches of one element, in the order in which they are sent, until told no. */
  void (*walk)(void* type, bool (*visit)(void* context, int64_t offset, uint64_t bytes),
               void* context);
  /* A note lives as long as its type, and then goes to `gpucoll_drop_note`. */
  void* (*note)(void* type);
  bool (*attach_note)(void* type, void* note);
  /* These two know what MPI predefines. */
  enum gpucoll_element (*element)(void* type);
  enum gpucoll_operator (*operation)(void* op);
  void* (*user_function)(void* op);     /* null for a predefined operation */
  bool (*admits)(void* op, void* type); /* as MPI's own check of a predefined pair */
  /* MPI's own handles for integers, float and double, and for sum, minimum and maximum. */
  void* (*predefined_type)(enum gpucoll_element element);
  void* (*predefined_op)(enum gpucoll_operator operation);
  /* A type of so many bytes, which begin at `offset`. It is for `release`. */
  void* (*make_bytes)(uint64_t bytes, int64_t offset);
  /* For an operator that compares, an MPI_Op that calls `gpucoll_reduce_on_host`. Null for the
   * others. Calls must not overlap. */
  void* (*host_op)(enum gpucoll_operator operation);
};

struct gpucoll_team;

/* Calls on communicators. */
struct gpucoll_comm_services {
  /* Takes an MPI_Comm. Null unless gpucoll has its collectives. */
  struct gpucoll_team* (*team)(void* object);
  const char* (*name)(void* comm);
  /* What fault tolerance knows to be wrong with it, or null. `error` may be null too. Any thread
   * may call this and `name`. */
  const char* (*failure)(void* comm, int* error);
  /* Changes whenever one of gpucoll's keys is set on any communicator. */
  unsigned (*info_epoch)(void);
  /* Overwrites what the keys set, and says whether there are any. Strings come from `malloc`,
   * `*complaint` of a bad value included. */
  bool (*read_info)(void* comm, struct gpucoll_settings* settings, char** complaint);
  uint64_t (*member)(void* comm, int rank); /* names a process */
  /* What a process got from `gpucoll_open`, for `free`. Null if it is of another job, or runs
   * without gpucoll. */
  void* (*address)(void* comm, int rank, size_t* bytes);
  void (*degrees)(void* comm, int* sources, int* destinations, bool* cartesian);
  /* MPI_PROC_NULL comes out negative. */
  void (*neighbors)(void* comm, int* sources, int* destinations);
  /* Runs the call on the component that would have had it without gpucoll. */
  int (*stock)(void* comm, const struct gpucoll_args* args, void** request);
  /* The same for a blocking Allreduce among some of its ranks. A rank always names the same ones.
   */
  int (*stock_on_rail)(void* comm, const int* ranks, int count, const struct gpucoll_args* args);
};

struct gpucoll_request;

/* Calls on MPI requests. */
struct gpucoll_request_services {
  /* A request for the application. With no `request` behind it, it has nothing to do. */
  void* (*create)(void* comm, struct gpucoll_request* request, bool persistent);
  void (*complete)(void* handle, int error);
  /* For a stock component's requests. */
  int (*start)(void* handle);
  bool (*test)(void* handle, int* error);
  void (*destroy)(void* handle);
};

/* Output for people. A message is one line, without a prefix or a newline. Any thread may call
 * these services. */
struct gpucoll_log_services {
  /* Prints an error, a report of a stall, or what coll_gpucoll_verbose asks for. */
  void (*print)(const char* message);
  /* Prints a warning that many ranks may have at once. The host may merge those of one topic. */
  void (*warn)(const char* topic, const char* message);
};

struct gpucoll_services {
  struct gpucoll_log_services log;
  struct gpucoll_type_services type;
  struct gpucoll_comm_services comm;
  struct gpucoll_request_services request;
  void (*retain)(void* object);
  void (*release)(void* object);
  void (*progress)(void);
  bool (*thread_multiple)(void);

  const void* world;    /* MPI_COMM_WORLD */
  const void* in_place; /* MPI_IN_PLACE */
  int root;             /* MPI_ROOT */
  int proc_null;        /* MPI_PROC_NULL */
  int usage_error;      /* MPI_ERR_ARG */
  int peer_error;       /* MPI_ERR_PROC_FAILED under fault tolerance, else the next */
  int other_error;      /* MPI_ERR_OTHER */
};

struct gpucoll_job {
  int rank;
  int size;
  int rank_on_node;
  int ranks_on_node;
  const char* host;
};

/* What a team counts, as the performance variables describe it. */
#define GPUCOLL_COUNTERS(X)                                                       \
  X(kernel_calls, "Calls that ran on kernels, stream calls included.")            \
  X(kernel_bytes, "The bytes of this rank's larger buffer in those.")             \
  X(zero_copy_calls, "Calls whose kernels worked on the peers' own buffers.")     \
  X(stream_calls, "Stream calls, each once however often its graph is launched.") \
  X(stream_launches, "The kernels that those took.")                              \
  X(staged_calls, "Calls on device buffers that were staged through the host.")   \
  X(staged_bytes, "The bytes of this rank's larger buffer in those.")             \
  X(stock_calls, "Calls on host buffers, which went to another component.")       \
  X(standby_calls, "Calls that were handed to a kernel on standby, with no launch.")
#define GPUCOLL_COUNTER(name, help) counter_##name,
enum gpucoll_counter { GPUCOLL_COUNTERS(GPUCOLL_COUNTER) counter_end };
#undef GPUCOLL_COUNTER

#ifdef __cplusplus
}
#endif

#endif
