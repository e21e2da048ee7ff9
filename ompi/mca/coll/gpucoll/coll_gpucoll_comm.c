/* The core's services for communicators: their processes, addresses, topology and rails. */

#include "coll_gpucoll.h"

static char address_key[] = "coll.gpucoll.address";

static ompi_communicator_t* comm_of(void* module) {
  return ((mca_coll_gpucoll_module_t*)module)->comm;
}

/* The modex in MPI_Init carries the address, so setting up a team later needs no message. */
int mca_coll_gpucoll_publish_address(const void* address, size_t bytes, bool beyond_node) {
  int status = OMPI_SUCCESS;
  OPAL_MODEX_SEND_STRING(status, beyond_node ? GPUCOLL_JOB_SCOPE : GPUCOLL_NODE_SCOPE, address_key,
                         (void*)address, bytes);
  return status;
}

static uint64_t member(void* module, int rank) {
  const opal_process_name_t name = ompi_group_get_proc_name(comm_of(module)->c_local_group, rank);
  return (uint64_t)name.jobid << 32 | name.vpid;
}

static void* find_address(void* module, int rank, size_t* size) {
  opal_process_name_t name = ompi_group_get_proc_name(comm_of(module)->c_local_group, rank);
  if (name.jobid != OPAL_PROC_MY_NAME.jobid) return NULL;
  int status = OMPI_SUCCESS;
  uint8_t* bytes = NULL;
  OPAL_MODEX_RECV_STRING(status, address_key, &name, &bytes, size);
  return status == OMPI_SUCCESS ? bytes : NULL;
}

static void degrees(void* module, int* sources, int* destinations, bool* cartesian) {
  ompi_communicator_t* comm = comm_of(module);
  *cartesian = OMPI_COMM_IS_CART(comm);
  if (*cartesian) {
    PMPI(Cartdim_get)(comm, sources);
    *destinations = *sources *= 2;
  } else if (OMPI_COMM_IS_GRAPH(comm)) {
    PMPI(Graph_neighbors_count)(comm, ompi_comm_rank(comm), sources);
    *destinations = *sources;
  } else {
    int weighted = 0;
    PMPI(Dist_graph_neighbors_count)(comm, sources, destinations, &weighted);
  }
}

static void neighbors(void* module, int* sources, int* destinations) {
  ompi_communicator_t* comm = comm_of(module);
  int in = 0;
  int out = 0;
  bool cartesian = false;
  degrees(module, &in, &out, &cartesian);
  if (OMPI_COMM_IS_DIST_GRAPH(comm)) {
    const mca_topo_base_comm_dist_graph_2_2_0_t* graph = comm->c_topo->mtc.dist_graph;
    for (int i = 0; i < in; ++i) sources[i] = graph->in[i];
    for (int i = 0; i < out; ++i) destinations[i] = graph->out[i];
    return;
  }
  if (cartesian) {
    for (int i = 0; i < in; i += 2) PMPI(Cart_shift)(comm, i / 2, 1, &sources[i], &sources[i + 1]);
  } else if (in > 0) {
    PMPI(Graph_neighbors)(comm, ompi_comm_rank(comm), in, sources);
  }
  for (int i = 0; i < in; ++i) destinations[i] = sources[i];
}

static struct gpucoll_team* team(void* object) {
  const mca_coll_base_comm_coll_t* table = ((ompi_communicator_t*)object)->c_coll;
  /* A blocking function would not do: `call_han` on another thread may have swapped it out. */
  mca_coll_base_module_t* module = table != NULL ? table->coll_iallreduce_module : NULL;
  const bool ours =
      module != NULL && module->super.obj_class == OBJ_CLASS(mca_coll_gpucoll_module_t);
  return ours ? ((mca_coll_gpucoll_module_t*)module)->team : NULL;
}

/* Returns an empty string unless the application has named the communicator. */
static const char* name(void* module) {
  const ompi_communicator_t* comm = comm_of(module);
  return (comm->c_flags & OMPI_COMM_NAMEISSET) != 0 && strcmp(comm->c_name, "MPI_COMM_WORLD") != 0
             ? comm->c_name
             : "";
}

static const char* failure(void* module, int* error) {
  const int code = gpucoll_comm_failure(comm_of(module));
  if (code == MPI_SUCCESS) return NULL;
  if (error != NULL) *error = code;
  return code == gpucoll_peer_error() ? "a rank of the communicator has died"
                                      : "the communicator has been revoked";
}

static int free_rail(MPI_Comm parent, int key, void* value, void* unused) {
  (void)parent;
  (void)unused;
  MPI_Comm rail = value;
  const int error = PMPI(Comm_free)(&rail);
  return error != MPI_SUCCESS ? error : PMPI(Comm_free_keyval)(&key);
}

/* A rail's communicator has one rank of each node, and serves the collnet algorithms. It is created
 * on first use. An attribute on its parent communicator frees it when the parent is freed. */
static int make_rail(mca_coll_gpucoll_module_t* module, const int* ranks, int count) {
  /* An application's MPI_Comm_create_group on another thread must not use the same tag. */
  enum { TAG = 32713 };
  MPI_Group members = MPI_GROUP_NULL;
  int error = PMPI(Group_incl)(module->comm->c_local_group, count, ranks, &members);
  if (error != MPI_SUCCESS) return error;
  error = PMPI(Comm_create_group)(module->comm, members, TAG, &module->rail);
  PMPI(Group_free)(&members);
  /* MPI_COMM_WORLD's rail needs no attribute: MPI_Finalize frees all remaining communicators. */
  if (error != MPI_SUCCESS || module->comm == MPI_COMM_WORLD) return error;
  int key = MPI_KEYVAL_INVALID;
  error = PMPI(Comm_create_keyval)(MPI_COMM_NULL_COPY_FN, free_rail, &key, NULL);
  return error != MPI_SUCCESS ? error : PMPI(Comm_set_attr)(module->comm, key, module->rail);
}

static int call_stock_on_rail(void* handle, const int* ranks, int count,
                              const struct gpucoll_args* args) {
  mca_coll_gpucoll_module_t* module = handle;
  const int error = module->rail == NULL ? make_rail(module, ranks, count) : MPI_SUCCESS;
  if (error != MPI_SUCCESS) return error;
  /* This call enters gpucoll, which sees `Collnet::serving` and calls the stock component. */
  const mca_coll_base_comm_coll_t* table = module->rail->c_coll;
  return table->coll_allreduce(args->send.buffer, args->recv.buffer, args->recv.count,
                               args->recv.type, args->op, module->rail,
                               table->coll_allreduce_module);
}

const struct gpucoll_comm_services mca_coll_gpucoll_comm_services = {
    team,
    name,
    failure,
    mca_coll_gpucoll_info_epoch,
    mca_coll_gpucoll_read_info,
    member,
    find_address,
    degrees,
    neighbors,
    mca_coll_gpucoll_call_on_host,
    call_stock_on_rail,
};
