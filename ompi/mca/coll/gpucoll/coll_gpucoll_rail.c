/* A rail's communicator has one rank of each node, and serves the collnet algorithms. It is created
 * on first use. An attribute on its parent communicator frees it when the parent is freed. */

#include "coll_gpucoll.h"

static int free_rail(MPI_Comm parent, int key, void* value, void* unused) {
  (void)parent;
  (void)unused;
  MPI_Comm rail = value;
  const int error = PMPI_Comm_free(&rail);
  return error != MPI_SUCCESS ? error : PMPI_Comm_free_keyval(&key);
}

static int make_rail(mca_coll_gpucoll_module_t* module, const int* ranks, int count) {
  /* An application's MPI_Comm_create_group on another thread must not use the same tag. */
  enum { TAG = 32713 };
  MPI_Group members = MPI_GROUP_NULL;
  int error = PMPI_Group_incl(module->comm->c_local_group, count, ranks, &members);
  if (error != MPI_SUCCESS) return error;
  error = PMPI_Comm_create_group(module->comm, members, TAG, &module->rail);
  PMPI_Group_free(&members);
  /* MPI_COMM_WORLD's rail needs no attribute: MPI_Finalize frees all remaining communicators. */
  if (error != MPI_SUCCESS || module->comm == MPI_COMM_WORLD) return error;
  int key = MPI_KEYVAL_INVALID;
  error = PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_rail, &key, NULL);
  return error != MPI_SUCCESS ? error : PMPI_Comm_set_attr(module->comm, key, module->rail);
}

int mca_coll_gpucoll_call_stock_on_rail(void* handle, const int* ranks, int count,
                                        const struct gpucoll_args* args) {
  mca_coll_gpucoll_module_t* module = handle;
  const int error = module->rail == NULL ? make_rail(module, ranks, count) : MPI_SUCCESS;
  if (error != MPI_SUCCESS) return error;
  /* This call enters gpucoll, which sees `Collnet::serving` and passes it to the stock component.
   */
  const mca_coll_base_comm_coll_t* table = module->rail->c_coll;
  return table->coll_allreduce(args->send.buffer, args->recv.buffer, args->recv.count,
                               args->recv.type, args->op, module->rail,
                               table->coll_allreduce_module);
}
