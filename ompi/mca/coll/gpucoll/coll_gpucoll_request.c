/* The core's services for MPI requests: gpucoll's own, and those of stock components. */

#include "coll_gpucoll.h"

/* Open MPI writes to every collective's request as an `ompi_coll_base_nbc_request_t`. It may do so
 * just after the request is freed, so requests come from a free list, whose memory stays valid. */
typedef struct {
  ompi_coll_base_nbc_request_t super;
  /* At most one of these is set. With neither, there is nothing to do. */
  struct gpucoll_request* core;
  struct gpucoll_exchange* exchange;
} mca_coll_gpucoll_request_t;

static OBJ_CLASS_INSTANCE(mca_coll_gpucoll_request_t, ompi_coll_base_nbc_request_t, NULL, NULL);

static opal_free_list_t requests;

int mca_coll_gpucoll_requests_open(void) {
  enum { GROWTH = 16, UNLIMITED = -1 };
  OBJ_CONSTRUCT(&requests, opal_free_list_t);
  return opal_free_list_init(&requests, sizeof(mca_coll_gpucoll_request_t), opal_cache_line_size,
                             OBJ_CLASS(mca_coll_gpucoll_request_t), 0, 0, 0, UNLIMITED, GROWTH,
                             NULL, 0, NULL, NULL, NULL);
}

void mca_coll_gpucoll_requests_close(void) { OBJ_DESTRUCT(&requests); }

static void complete(void* handle, int error) {
  ompi_request_t* request = handle;
  request->req_status.MPI_ERROR = error > 0 ? error : ompi_errcode_get_mpi_code(error);
  ompi_request_complete(request, true);
}

static int start_own(size_t count, ompi_request_t** list) {
  for (size_t i = 0; i < count; ++i) {
    ompi_request_t* request = list[i];
    const mca_coll_gpucoll_request_t* own = (mca_coll_gpucoll_request_t*)request;
    request->req_state = OMPI_REQUEST_ACTIVE;
    if (own->core == NULL && own->exchange == NULL) continue;
    request->req_complete = REQUEST_PENDING;
    const int error = own->core != NULL ? gpucoll_request_start(own->core)
                                        : mca_coll_gpucoll_exchange_start(own->exchange);
    if (error != MPI_SUCCESS) complete(request, error);
  }
  return OMPI_SUCCESS;
}

static int free_own(ompi_request_t** handle) {
  ompi_request_t* request = *handle;
  const mca_coll_gpucoll_request_t* own = (mca_coll_gpucoll_request_t*)request;
  if (!REQUEST_COMPLETE(request)) return MPI_ERR_REQUEST;
  if (own->core != NULL) gpucoll_request_destroy(own->core);
  if (own->exchange != NULL) mca_coll_gpucoll_exchange_free(own->exchange);
  OMPI_REQUEST_FINI(request);
  opal_free_list_return(&requests, &request->super);
  *handle = MPI_REQUEST_NULL;
  return OMPI_SUCCESS;
}

static int refuse_cancel(ompi_request_t* request, int flag) {
  (void)request;
  (void)flag;
  return MPI_ERR_REQUEST;
}

static void* create(void* module, struct gpucoll_request* core, bool persistent) {
  mca_coll_gpucoll_request_t* own = (mca_coll_gpucoll_request_t*)opal_free_list_wait(&requests);
  own->core = core;
  own->exchange = NULL;
  ompi_request_t* request = &own->super.super;
  OMPI_REQUEST_INIT(request, persistent);
  request->req_type = OMPI_REQUEST_COLL;
  request->req_status = ompi_status_empty;
  request->req_mpi_object.comm = ((mca_coll_gpucoll_module_t*)module)->comm;
  request->req_start = start_own;
  request->req_free = free_own;
  request->req_cancel = refuse_cancel;
  if (!persistent) request->req_state = OMPI_REQUEST_ACTIVE;
  if (core == NULL) request->req_complete = REQUEST_COMPLETED;
  return request;
}

ompi_request_t* mca_coll_gpucoll_exchange_request(mca_coll_gpucoll_module_t* module,
                                                  struct gpucoll_exchange* exchange,
                                                  bool persistent) {
  mca_coll_gpucoll_request_t* own = create(module, NULL, persistent);
  own->exchange = exchange;
  return &own->super.super;
}

static int start_stock(void* handle) {
  ompi_request_t* request = handle;
  return request->req_type == OMPI_REQUEST_NOOP ? OMPI_SUCCESS : request->req_start(1, &request);
}

static bool test_stock(void* handle, int* error) {
  ompi_request_t* request = handle;
  if (!REQUEST_COMPLETE(request)) return false;
  opal_atomic_rmb();
  *error = request->req_status.MPI_ERROR;
  if (request->req_persistent) request->req_state = OMPI_REQUEST_INACTIVE;
  return true;
}

static void free_stock(void* handle) {
  ompi_request_t* request = handle;
  ompi_request_free(&request);
}

const struct gpucoll_request_services mca_coll_gpucoll_request_services = {
    create, complete, start_stock, test_stock, free_stock};
