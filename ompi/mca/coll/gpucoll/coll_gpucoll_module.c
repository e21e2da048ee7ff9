/* The module, which takes over a communicator's collectives and saves the stock functions. */

#include "coll_gpucoll.h"

#define ALL_FORMS(name) FUNCTION(name) FUNCTION(i##name) FUNCTION(name##_init)
#define ALL_FUNCTIONS GPUCOLL_COLLECTIVES(ALL_FORMS) FUNCTION(reduce_local)

static void construct(mca_coll_gpucoll_module_t* module) {
  *module = (mca_coll_gpucoll_module_t){.super = module->super};
}

static void release_stock(mca_coll_base_module_t* stock) {
  if (stock != NULL) OBJ_RELEASE(stock);
}

static void destruct(mca_coll_gpucoll_module_t* module) {
  gpucoll_team_destroy(module->team);
#define FUNCTION(name) release_stock(module->stock.coll_##name##_module);
  ALL_FUNCTIONS
#undef FUNCTION
}

OBJ_CLASS_INSTANCE(mca_coll_gpucoll_module_t, mca_coll_base_module_t, construct, destruct);

static bool retain_stock(mca_coll_base_module_t* stock) {
  if (stock != NULL) OBJ_RETAIN(stock);
  return stock != NULL;
}

static const mca_coll_base_module_t* find_han(const ompi_communicator_t* comm) {
  mca_coll_base_avail_coll_t* each = NULL;
  OPAL_LIST_FOREACH(each, comm->c_coll->module_list, mca_coll_base_avail_coll_t) {
    if (strcmp(each->ac_component_name, "han") == 0) return each->ac_module;
  }
  return NULL;
}

/* Open MPI enables modules from the lowest priority up, so `c_coll` holds the stock ones now. */
static int enable(mca_coll_base_module_t* base, ompi_communicator_t* comm) {
  mca_coll_gpucoll_module_t* module = (mca_coll_gpucoll_module_t*)base;
  module->comm = comm;
  module->stock = *comm->c_coll;
  if (OMPI_MAJOR_VERSION == 4) module->han = find_han(comm);
#define FUNCTION(name) \
  if (!retain_stock(module->stock.coll_##name##_module)) base->coll_##name = NULL;
  ALL_FUNCTIONS
#undef FUNCTION

  mca_coll_gpucoll_subscribe(comm);
  struct gpucoll_comm description = {
      .handle = module,
      .object = comm,
      .rank = ompi_comm_rank(comm),
      .size = ompi_comm_size(comm),
      .remote_size = OMPI_COMM_IS_INTER(comm) ? ompi_comm_remote_size(comm) : 0};
  gpucoll_context_id(comm, description.id);
  module->team = gpucoll_team_create(&description);
  if (module->team == NULL) return OMPI_ERR_OUT_OF_RESOURCE;
#define FUNCTION(name) \
  if (base->coll_##name != NULL) GPUCOLL_INSTALL(comm, name, base->coll_##name, base);
  ALL_FUNCTIONS
#undef FUNCTION
  return OMPI_SUCCESS;
}

#if OMPI_MAJOR_VERSION >= 6
static int disable(mca_coll_base_module_t* base, ompi_communicator_t* comm) {
  const mca_coll_base_comm_coll_t* stock = &((mca_coll_gpucoll_module_t*)base)->stock;
#define FUNCTION(name)                            \
  if (comm->c_coll->coll_##name##_module == base) \
    GPUCOLL_INSTALL(comm, name, stock->coll_##name, stock->coll_##name##_module);
  ALL_FUNCTIONS
#undef FUNCTION
  return OMPI_SUCCESS;
}
#endif

mca_coll_base_module_t* mca_coll_gpucoll_module_create(void) {
  mca_coll_gpucoll_module_t* module = OBJ_NEW(mca_coll_gpucoll_module_t);
  if (module == NULL) return NULL;
  module->super.coll_module_enable = enable;
#if OMPI_MAJOR_VERSION >= 6
  module->super.coll_module_disable = disable;
#endif
  mca_coll_gpucoll_set_functions(&module->super);
  return &module->super;
}
