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

/* The send or the receive arguments of a call. Those that a collective lacks are zero. */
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

static inline size_t gpucoll_count_at(const struct gpucoll_side* side, int block) {
  if (side->wide_counts) return side->wide_counts[block];
  return side->counts ? (size_t)side->counts[block] : side->count;
}

/* Returns `otherwise` if the side has no displacements. */
static inline ptrdiff_t gpucoll_displacement_at(const struct gpucoll_side* side, int block,
                                                ptrdiff_t otherwise) {
  if (side->wide_displacements) return side->wide_displacements[block];
  return side->displacements ? side->displacements[block] : otherwise;
}

struct gpucoll_args {
  enum gpucoll_collective collective;
  enum gpucoll_form form;
  struct gpucoll_side send;
  struct gpucoll_side recv; /* A Bcast's one buffer is here too. */
  void* op;
  int root;
  void* info;
};

struct gpucoll_comm {
  void* handle; /* The services take this as `comm`. */
  void* object; /* Retaining this keeps the handle alive. */
  int rank;
  int size;
  int remote_size; /* This is zero for an intracommunicator. */
  /* All members have the same id, and no two live communicators of a process do. */
  uint64_t id[2];
};

struct gpucoll_layout {
  uint64_t size;
  int64_t extent;
  int64_t true_lower_bound;
  int64_t true_extent;
  bool dense; /* One element is contiguous in memory. */
};

struct gpucoll_type_services {
  void (*layout)(void* type, struct gpucoll_layout* layout);
  /* Visits the contiguous parts of one element in type-map order, until `visit` returns false. */
  void (*walk)(void* type, bool (*visit)(void* context, int64_t offset, uint64_t bytes),
               void* context);
  /* A note is a cached attribute. When its type is freed, it goes to `gpucoll_drop_note`. */
  void* (*note)(void* type);
  bool (*attach_note)(void* type, void* note);
  /* These two recognize MPI's predefined handles. */
  enum gpucoll_element (*element)(void* type);
  enum gpucoll_operator (*operation)(void* op);
  void* (*user_function)(void* op);     /* Returns null for a predefined operation. */
  bool (*admits)(void* op, void* type); /* Returns whether MPI allows the pair. */
  /* These return MPI's handles for integers, float and double, and for sum, minimum and maximum. */
  void* (*predefined_type)(enum gpucoll_element element);
  void* (*predefined_op)(enum gpucoll_operator operation);
  /* Makes a type of contiguous bytes that begin at `offset`. The caller must `release` it. */
  void* (*make_bytes)(uint64_t bytes, int64_t offset);
  /* Returns an MPI_Op that calls `gpucoll_reduce_on_host` if the operator compares, and otherwise
   * null. Calls of this service must not overlap. */
  void* (*host_op)(enum gpucoll_operator operation);
  /* Returns bytes that are equal for two types only if `walk` visits the same parts. */
  const void* (*description)(void* type, size_t* bytes);
};

struct gpucoll_team;

struct gpucoll_comm_services {
  /* Takes an MPI_Comm. Returns null unless gpucoll runs that communicator's collectives. */
  struct gpucoll_team* (*team)(void* object);
  const char* (*name)(void* comm);
  /* Describes a revocation or a failed process, or returns null. `error`, if not null, gets the MPI
   * error code. Any thread may call this service and `name`. */
  const char* (*failure)(void* comm, int* error);
  /* The result changes whenever one of gpucoll's info keys is set on any communicator. */
  unsigned (*info_epoch)(void);
  /* Applies the info keys to `settings`, and returns whether there are any. `*error` describes a
   * bad value. All strings come from `malloc`. */
  bool (*read_info)(void* comm, struct gpucoll_settings* settings, char** error);
  uint64_t (*member)(void* comm, int rank); /* Returns a job-wide name for a process. */
  /* Returns a copy of the address that a process got from `gpucoll_open`, which the caller frees.
   * Returns null if the process belongs to another job, or runs without gpucoll. */
  void* (*address)(void* comm, int rank, size_t* bytes);
  void (*degrees)(void* comm, int* sources, int* destinations, bool* cartesian);
  /* A neighbour that is MPI_PROC_NULL becomes a negative number. */
  void (*neighbors)(void* comm, int* sources, int* destinations);
  /* Runs the call on the component that would have had it without gpucoll. */
  int (*stock)(void* comm, const struct gpucoll_args* args, void** request);
  /* Runs a blocking Allreduce there among some ranks. A rank always names the same ranks. */
  int (*stock_on_rail)(void* comm, const int* ranks, int count, const struct gpucoll_args* args);
};

struct gpucoll_request;

struct gpucoll_request_services {
  /* Makes an MPI request for the application. If `request` is null, it completes at once. */
  void* (*create)(void* comm, struct gpucoll_request* request, bool persistent);
  void (*complete)(void* handle, int error);
  /* These three take the requests of a stock component, or of the PML. */
  int (*start)(void* handle);
  bool (*test)(void* handle, int* error);
  void (*destroy)(void* handle);
};

enum gpucoll_pml_message { GPUCOLL_PML_HEADER, GPUCOLL_PML_CHUNK };

/* The host's point-to-point layer. A `member` is a name from `gpucoll_comm_services`. Messages of
 * one kind match in order, and match nothing else. A transfer returns a request, or null if it
 * fails. */
struct gpucoll_pml_services {
  bool (*is_usable)(void);
  bool (*has_fabric)(void); /* Returns whether the layer drives NICs without TCP and UCX. */
  /* The send of a chunk is synchronous. */
  void* (*send)(uint64_t member, enum gpucoll_pml_message kind, const void* data, size_t bytes);
  void* (*receive)(uint64_t member, enum gpucoll_pml_message kind, void* data, size_t bytes);
  /* Sets a member's next chunk aside for `receive_claimed`. Returns null if it has not arrived. */
  void* (*claim)(uint64_t member);
  void* (*receive_claimed)(void* claimed, void* data, size_t bytes);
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
  struct gpucoll_pml_services pml;
  void (*retain)(void* object);
  void (*release)(void* object);
  void (*progress)(void);

  const void* world;    /* MPI_COMM_WORLD */
  const void* in_place; /* MPI_IN_PLACE */
  int root;             /* MPI_ROOT */
  int proc_null;        /* MPI_PROC_NULL */
  int usage_error;      /* MPI_ERR_ARG */
  int peer_error;       /* MPI_ERR_PROC_FAILED under fault tolerance, otherwise MPI_ERR_OTHER */
  int other_error;      /* MPI_ERR_OTHER */
};

struct gpucoll_job {
  int rank;
  int size;
  int rank_on_node;
  int ranks_on_node;
  const char* host;
};

/* A team's counters, with the descriptions of their MPI_T performance variables. */
#define GPUCOLL_COUNTERS(X)                                                          \
  X(kernel_calls, "Calls that ran on kernels, stream calls included.")               \
  X(kernel_bytes, "The bytes of this rank's larger buffer in those.")                \
  X(zero_copy_calls, "Calls whose kernels worked on the peers' own buffers.")        \
  X(stream_calls, "Stream calls, each once however often its graph is launched.")    \
  X(stream_launches, "The kernels that those took.")                                 \
  X(staged_calls, "Calls on device buffers that were staged through the host.")      \
  X(staged_bytes, "The bytes of this rank's larger buffer in those.")                \
  X(stock_calls, "Calls on host buffers, which went to another component.")          \
  X(standby_calls, "Calls that were handed to a kernel on standby, with no launch.") \
  X(repeated_calls, "Blocking calls that ran the program of an earlier call again.") \
  X(vote_messages, "Messages to other nodes that held a vote or a veto, and no data.")
#define GPUCOLL_COUNTER(name, help) counter_##name,
enum gpucoll_counter { GPUCOLL_COUNTERS(GPUCOLL_COUNTER) counter_end };
#undef GPUCOLL_COUNTER

#ifdef __cplusplus
}
#endif

#endif
