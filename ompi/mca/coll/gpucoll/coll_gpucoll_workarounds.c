/* Runs a call on host buffers, and avoids the faults of Open MPI's stock components.
 *
 * Open MPI mends such faults in patch releases, so each workaround is right with and without its
 * fault. */

#include "coll_gpucoll.h"

/* Where both neighbours in a dimension are one rank, coll/libnbc swaps their two blocks. */
static bool libnbc_swaps_blocks(const ompi_communicator_t* comm, const struct gpucoll_args* args) {
  if (args->form == GPUCOLL_BLOCKING || !OMPI_COMM_IS_CART(comm) ||
      args->collective < coll_neighbor_alltoall || args->collective > coll_neighbor_alltoallw)
    return false;
  const mca_topo_base_comm_cart_2_2_0_t* grid = comm->c_topo->mtc.cart;
  for (int dimension = 0; dimension < grid->ndims; ++dimension) {
    if (grid->periods[dimension] != 0 && grid->dims[dimension] <= 2) return true;
  }
  return false;
}

/* coll/self counts the displacements of Alltoallw in elements, and not in bytes. */
static bool self_misplaces_block(ompi_communicator_t* comm, const struct gpucoll_args* args) {
  return args->collective == coll_alltoallw && args->form == GPUCOLL_BLOCKING &&
         args->send.buffer != MPI_IN_PLACE && OMPI_COMM_IS_INTRA(comm) && ompi_comm_size(comm) == 1;
}

/* After a block of zero bytes, coll/libnbc reuses its scratch buffer while a send still reads it.
 * In Open MPI 4.1, the tags of a rank that has no data at all also get out of step. */
static bool libnbc_corrupts_in_place(const struct gpucoll_args* args) {
  return args->form != GPUCOLL_BLOCKING && args->send.buffer == MPI_IN_PLACE &&
         (args->collective == coll_alltoallv || args->collective == coll_alltoallw);
}

int mca_coll_gpucoll_call_on_host(void* module, const struct gpucoll_args* args, void** request) {
  ompi_communicator_t* comm = ((mca_coll_gpucoll_module_t*)module)->comm;
  if (libnbc_swaps_blocks(comm, args))
    return mca_coll_gpucoll_exchange_on_grid(module, args, (ompi_request_t**)request);
  if (libnbc_corrupts_in_place(args))
    return mca_coll_gpucoll_exchange_in_place(module, args, (ompi_request_t**)request);
  if (self_misplaces_block(comm, args)) {
    const struct gpucoll_block from = gpucoll_block_of(&args->send, 0);
    const struct gpucoll_block to = gpucoll_block_of(&args->recv, 0);
    return ompi_datatype_sndrcv(from.data, (gpucoll_count)from.count, from.type, to.data,
                                (gpucoll_count)to.count, to.type);
  }
  return mca_coll_gpucoll_call_stock(module, args, request);
}
