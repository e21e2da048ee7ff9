/* The module: takes a communicator's collectives over, and keeps the ones that it had. */

#include <string.h>

#include "coll_gpucoll.h"

#define ALL_FORMS(name) SLOT(name) SLOT(i##name) SLOT(name##_init)
#define ALL_SLOTS GPUCOLL_COLLECTIVES(ALL_FORMS) SLOT(reduce_local)

static void construct(mca_coll_gpucoll_module_t* module) {
  module->comm = NULL;
  module->team = NULL;
  module->rail = NULL;
  module->han = NULL;
  memset(&module->stock, 0, sizeof module->stock);
}

static void release_stock(mca_coll_base_module_t* stock) {
  if (stock != NULL) OBJ_RELEASE(stock);
}

static void destruct(mca_coll_gpucoll_module_t* module) {
  gpucoll_team_destroy(module->team);
#define SLOT(name) release_stock(module->stock.coll_##name##_module);
  ALL_SLOTS
#undef SLOT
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

/* Modules are enabled from the lowest priority up, so the communicator has the stock ones now. */
static int enable(mca_coll_base_module_t* base, ompi_communicator_t* comm) {
  mca_coll_gpucoll_module_t* module = (mca_coll_gpucoll_module_t*)base;
  module->comm = comm;
  module->stock = *comm->c_coll;
  if (OMPI_MAJOR_VERSION == 4) module->han = find_han(comm);
#define SLOT(name) \
  if (!retain_stock(module->stock.coll_##name##_module)) base->coll_##name = NULL;
  ALL_SLOTS
#undef SLOT

  mca_coll_gpucoll_subscribe(comm);
  struct gpucoll_comm shape = {
      .handle = module,
      .object = comm,
      .rank = ompi_comm_rank(comm),
      .size = ompi_comm_size(comm),
      .remote_size = OMPI_COMM_IS_INTER(comm) ? ompi_comm_remote_size(comm) : 0};
  gpucoll_context_id(comm, shape.id);
  module->team = gpucoll_team_create(&shape);
  if (module->team == NULL) return OMPI_ERR_OUT_OF_RESOURCE;
#define SLOT(name) \
  if (base->coll_##name != NULL) GPUCOLL_INSTALL(comm, name, base->coll_##name, base);
  ALL_SLOTS
#undef SLOT
  return OMPI_SUCCESS;
}

#if OMPI_MAJOR_VERSION >= 6
static int disable(mca_coll_base_module_t* base, ompi_communicator_t* comm) {
  const mca_coll_base_comm_coll_t* stock = &((mca_coll_gpucoll_module_t*)base)->stock;
#define SLOT(name)                                \
  if (comm->c_coll->coll_##name##_module == base) \
    GPUCOLL_INSTALL(comm, name, stock->coll_##name, stock->coll_##name##_module);
  ALL_SLOTS
#undef SLOT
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
  mca_coll_gpucoll_fill_slots(&module->super);
  return &module->super;
}
