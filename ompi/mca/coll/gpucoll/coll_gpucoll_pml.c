/* The core's services for Open MPI's point-to-point layer (PML).
 *
 * All messages travel on MPI_COMM_WORLD, so no communicator has to be made. No receive of the
 * application's matches a negative tag, and Open MPI's own tags begin at -7. These two tags keep
 * their meaning in a fabric that has room for only a tag's low bits. */

#include "coll_gpucoll.h"

static int tag_of(enum gpucoll_pml_message kind) { return kind == GPUCOLL_PML_HEADER ? -4 : -5; }

/* gpucoll connects only processes of one job, whose names end in their ranks in MPI_COMM_WORLD. */
static int rank_of(uint64_t member) { return (int)(uint32_t)member; }

/* A program that uses only sessions has no MPI_COMM_WORLD, and a tolerant one may revoke it. */
static bool is_usable(void) {
  return ompi_mpi_state >= OMPI_MPI_STATE_INIT_COMPLETED &&
         ompi_mpi_state < OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT &&
         gpucoll_peer_error() == MPI_ERR_OTHER;
}

/* Every MTL of pml/cm drives a fabric. pml/ob1 ignores a BTL that cannot send, as btl/ofi by
 * default. */
static bool has_fabric(void) {
  static const char* const fast_btls[] = {"ofi", "openib", "portals4", "ugni", "usnic"};
  const char* pml = mca_pml_base_selected_component.pmlm_version.mca_component_name;
  if (strcmp(pml, "ob1") != 0) return strcmp(pml, "cm") == 0;
  mca_btl_base_selected_module_t* each = NULL;
  OPAL_LIST_FOREACH(each, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
    for (size_t i = 0; i < sizeof fast_btls / sizeof *fast_btls; ++i) {
      if (strcmp(each->btl_component->btl_version.mca_component_name, fast_btls[i]) == 0 &&
          (each->btl_module->btl_flags & MCA_BTL_FLAGS_SEND) != 0)
        return true;
    }
  }
  return false;
}

static void* send_message(uint64_t member, enum gpucoll_pml_message kind, const void* data,
                          size_t bytes) {
  const mca_pml_base_send_mode_t mode =
      kind == GPUCOLL_PML_CHUNK ? MCA_PML_BASE_SEND_SYNCHRONOUS : MCA_PML_BASE_SEND_STANDARD;
  ompi_request_t* request = NULL;
  return is_usable() && MCA_PML_CALL(isend(data, bytes, MPI_BYTE, rank_of(member), tag_of(kind),
                                           mode, MPI_COMM_WORLD, &request)) == OMPI_SUCCESS
             ? request
             : NULL;
}

static void* receive_message(uint64_t member, enum gpucoll_pml_message kind, void* data,
                             size_t bytes) {
  ompi_request_t* request = NULL;
  return is_usable() && MCA_PML_CALL(irecv(data, bytes, MPI_BYTE, rank_of(member), tag_of(kind),
                                           MPI_COMM_WORLD, &request)) == OMPI_SUCCESS
             ? request
             : NULL;
}

static void* claim(uint64_t member) {
  int matched = 0;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status;
  if (is_usable()) {
    MCA_PML_CALL(improbe(rank_of(member), tag_of(GPUCOLL_PML_CHUNK), MPI_COMM_WORLD, &matched,
                         &message, &status));
  }
  return matched != 0 ? message : NULL;
}

static void* receive_claimed(void* claimed, void* data, size_t bytes) {
  MPI_Message message = claimed;
  ompi_request_t* request = NULL;
  return is_usable() &&
                 MCA_PML_CALL(imrecv(data, bytes, MPI_BYTE, &message, &request)) == OMPI_SUCCESS
             ? request
             : NULL;
}

const struct gpucoll_pml_services mca_coll_gpucoll_pml_services = {
    is_usable, has_fabric, send_message, receive_message, claim, receive_claimed};
