/* Nonblocking and persistent exchanges of host buffers, made of point-to-point messages. They take
 * the place of those that coll/libnbc gets wrong. */

#include <pthread.h>
#include <sys/queue.h>

#include "coll_gpucoll.h"

struct message {
  ompi_request_t* request; /* persistent */
  /* A receive in place must not overwrite data that is still being sent. So it goes to `landing`,
   * and is unpacked to `target` when all messages are complete. */
  struct gpucoll_block landing;
  struct gpucoll_block target;
};

struct gpucoll_exchange {
  LIST_ENTRY(gpucoll_exchange) link;
  ompi_communicator_t* comm;
  ompi_request_t* request;
  int tag;
  int error; /* the first error in making the messages */
  int count;
  struct message messages[]; /* in the order in which they start */
};

/* The exchanges that have started and not completed. */
static LIST_HEAD(, gpucoll_exchange) active;
static pthread_mutex_t active_mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int active_count;

static const struct gpucoll_request_services* const requests = &mca_coll_gpucoll_request_services;

static struct gpucoll_exchange* create(ompi_communicator_t* comm, int neighbors) {
  struct gpucoll_exchange* exchange =
      calloc(1, sizeof *exchange + sizeof(struct message) * 2 * neighbors);
  if (exchange == NULL) return NULL;
  exchange->comm = comm;
  exchange->tag = ompi_coll_base_nbc_reserve_tags(comm, 1);
  return exchange;
}

void mca_coll_gpucoll_exchange_free(struct gpucoll_exchange* exchange) {
  for (int i = 0; i < exchange->count; ++i) {
    struct message* message = &exchange->messages[i];
    if (message->request != NULL) ompi_request_free(&message->request);
    free(message->landing.data);
  }
  free(exchange);
}

static void add_send(struct gpucoll_exchange* exchange, int peer, struct gpucoll_block block) {
  if (peer == MPI_PROC_NULL || exchange->error != OMPI_SUCCESS) return;
  exchange->error = MCA_PML_CALL(isend_init(
      block.data, block.count, block.type, peer, exchange->tag, MCA_PML_BASE_SEND_STANDARD,
      exchange->comm, &exchange->messages[exchange->count++].request));
}

static void add_receive(struct gpucoll_exchange* exchange, int peer, struct gpucoll_block block) {
  if (peer == MPI_PROC_NULL || exchange->error != OMPI_SUCCESS) return;
  exchange->error =
      MCA_PML_CALL(irecv_init(block.data, block.count, block.type, peer, exchange->tag,
                              exchange->comm, &exchange->messages[exchange->count++].request));
}

static void add_swap(struct gpucoll_exchange* exchange, int peer, struct gpucoll_block block) {
  const size_t bytes = block.count * block.type->super.size;
  if (bytes == 0 || exchange->error != OMPI_SUCCESS) return;
  const struct gpucoll_block landing = {malloc(bytes), bytes, MPI_PACKED};
  if (landing.data == NULL) exchange->error = OMPI_ERR_OUT_OF_RESOURCE;
  exchange->messages[exchange->count] = (struct message){.landing = landing, .target = block};
  add_receive(exchange, peer, landing);
  add_send(exchange, peer, block);
}

static int hand_over(struct gpucoll_exchange* exchange, mca_coll_gpucoll_module_t* module,
                     const struct gpucoll_args* args, ompi_request_t** request) {
  const int error = exchange->error;
  if (error != OMPI_SUCCESS) {
    mca_coll_gpucoll_exchange_free(exchange);
    return error;
  }
  const bool persistent = args->form == GPUCOLL_PERSISTENT;
  *request = exchange->request = mca_coll_gpucoll_exchange_request(module, exchange, persistent);
  return persistent ? OMPI_SUCCESS : (*request)->req_start(1, request);
}

int mca_coll_gpucoll_exchange_on_grid(mca_coll_gpucoll_module_t* module,
                                      const struct gpucoll_args* args, ompi_request_t** request) {
  const int neighbors = 2 * module->comm->c_topo->mtc.cart->ndims;
  struct gpucoll_exchange* exchange = create(module->comm, neighbors);
  if (exchange == NULL) return OMPI_ERR_OUT_OF_RESOURCE;
  for (int i = 0; i < neighbors; i += 2) {
    int below = MPI_PROC_NULL;
    int above = MPI_PROC_NULL;
    PMPI(Cart_shift)(module->comm, i / 2, 1, &below, &above);
    /* If both neighbours are one rank, its first message is the one that it sends downwards. */
    add_receive(exchange, above, gpucoll_block_of(&args->recv, i + 1));
    add_receive(exchange, below, gpucoll_block_of(&args->recv, i));
    add_send(exchange, below, gpucoll_block_of(&args->send, i));
    add_send(exchange, above, gpucoll_block_of(&args->send, i + 1));
  }
  return hand_over(exchange, module, args, request);
}

int mca_coll_gpucoll_exchange_in_place(mca_coll_gpucoll_module_t* module,
                                       const struct gpucoll_args* args, ompi_request_t** request) {
  const int ranks = ompi_comm_size(module->comm);
  struct gpucoll_exchange* exchange = create(module->comm, ranks - 1);
  if (exchange == NULL) return OMPI_ERR_OUT_OF_RESOURCE;
  for (int distance = 1; distance < ranks; ++distance) {
    const int peer = (ompi_comm_rank(module->comm) + distance) % ranks;
    add_swap(exchange, peer, gpucoll_block_of(&args->recv, peer));
  }
  return hand_over(exchange, module, args, request);
}

int mca_coll_gpucoll_exchange_start(struct gpucoll_exchange* exchange) {
  for (int i = 0; i < exchange->count; ++i) {
    ompi_request_t** request = &exchange->messages[i].request;
    const int error = (*request)->req_start(1, request);
    if (error != OMPI_SUCCESS) return error;
  }
  pthread_mutex_lock(&active_mutex);
  LIST_INSERT_HEAD(&active, exchange, link);
  ++active_count;
  pthread_mutex_unlock(&active_mutex);
  return OMPI_SUCCESS;
}

/* Returns whether all messages are complete. `error` is then the first of their errors. */
static bool is_over(const struct gpucoll_exchange* exchange, int* error) {
  *error = MPI_SUCCESS;
  for (int i = 0; i < exchange->count; ++i) {
    int own = MPI_SUCCESS;
    if (!requests->test(exchange->messages[i].request, &own)) return false;
    if (*error == MPI_SUCCESS) *error = own;
  }
  return true;
}

static void unpack(const struct message* message) {
  const struct gpucoll_block* target = &message->target;
  opal_convertor_t convertor;
  OBJ_CONSTRUCT(&convertor, opal_convertor_t);
  opal_convertor_copy_and_prepare_for_recv(ompi_proc_local()->super.proc_convertor,
                                           &target->type->super, target->count, target->data, 0,
                                           &convertor);
  struct iovec packed = {message->landing.data, message->landing.count};
  uint32_t parts = 1;
  size_t bytes = packed.iov_len;
  opal_convertor_unpack(&convertor, &packed, &parts, &bytes);
  OBJ_DESTRUCT(&convertor);
}

int mca_coll_gpucoll_exchange_progress(void) {
  if (active_count == 0) return 0;
  struct gpucoll_exchange* exchange = NULL;
  int error = MPI_SUCCESS;
  pthread_mutex_lock(&active_mutex);
  LIST_FOREACH(exchange, &active, link) {
    if (!is_over(exchange, &error)) continue;
    LIST_REMOVE(exchange, link);
    --active_count;
    break;
  }
  pthread_mutex_unlock(&active_mutex);
  if (exchange == NULL) return 0;
  for (int i = 0; i < exchange->count && error == MPI_SUCCESS; ++i) {
    if (exchange->messages[i].landing.data != NULL) unpack(&exchange->messages[i]);
  }
  requests->complete(exchange->request, error);
  return 1;
}
