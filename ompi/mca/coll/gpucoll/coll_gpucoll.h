/* What the component's files share. */
#ifndef MCA_COLL_GPUCOLL_H
#define MCA_COLL_GPUCOLL_H

#include "compat.h"
#include "core/api/bridge.h"
#include "core/tuning/parameters.h"

/* gpucoll on one communicator. */
typedef struct {
  mca_coll_base_module_t super;
  ompi_communicator_t* comm;
  struct gpucoll_team* team;
  ompi_communicator_t* rail;         /* null until a collnet needs it */
  mca_coll_base_comm_coll_t stock;   /* what the communicator would use without gpucoll */
  const mca_coll_base_module_t* han; /* among those, if it needs its slots back during a call */
} mca_coll_gpucoll_module_t;

OBJ_CLASS_DECLARATION(mca_coll_gpucoll_module_t);

/* Adds a name to a list for `opal_argv_free`. Returns false if the list had it already. */
static inline bool gpucoll_add_new(char*** names, const char* name) {
  const int before = opal_argv_count(*names);
  opal_argv_append_unique_nosize(names, name, false);
  return opal_argv_count(*names) > before;
}

/* coll_gpucoll_abi.c */
bool mca_coll_gpucoll_fits_library(void);

/* coll_gpucoll_params.c. Returns false if a value is bad. */
bool mca_coll_gpucoll_register_settings(const mca_base_component_t* component,
                                        struct gpucoll_settings* settings);

/* Warns of each name in the environment or a configuration file that looks like gpucoll's and is
 * not a parameter. */
void mca_coll_gpucoll_check_names(void);

/* The parameter that a misspelt name or key with "gpucoll" in it probably stands for, or null. */
const struct gpucoll_parameter* mca_coll_gpucoll_meant_by(const char* name);

/* A format that takes a parameter's name, the value, and the valid values. */
#define GPUCOLL_BAD_VALUE "%s has a bad value, \"%s\". Valid values: %s."

/* coll_gpucoll_files.c. Visits the settings in the configuration files, the strongest file first.
 */
typedef void (*mca_coll_gpucoll_visitor)(const char* name, const char* value, void* context);
void mca_coll_gpucoll_visit_files(mca_coll_gpucoll_visitor visit, void* context);

/* coll_gpucoll_selection.c */
int mca_coll_gpucoll_open_stock_components(void);
void mca_coll_gpucoll_win_ties(void);
/* Warns if another component lies above gpucoll on a communicator whose modules are all enabled. */
void mca_coll_gpucoll_check_rank(const ompi_communicator_t* comm);

/* coll_gpucoll_info.c */
void mca_coll_gpucoll_subscribe(ompi_communicator_t* comm);
unsigned mca_coll_gpucoll_info_epoch(void);
bool mca_coll_gpucoll_read_info(void* module, struct gpucoll_settings* settings, char** complaint);

/* coll_gpucoll_pvars.c */
void mca_coll_gpucoll_register_counters(const mca_base_component_t* component);

/* coll_gpucoll_collectives.c */
void mca_coll_gpucoll_fill_slots(mca_coll_base_module_t* module);
int mca_coll_gpucoll_call_stock(void* module, const struct gpucoll_args* args, void** request);

/* coll_gpucoll_module.c */
mca_coll_base_module_t* mca_coll_gpucoll_module_create(void);

/* coll_gpucoll_comm.c */
extern const struct gpucoll_comm_services mca_coll_gpucoll_comm_services;
int mca_coll_gpucoll_publish_address(const void* address, size_t bytes, bool beyond_node);

/* coll_gpucoll_rail.c */
int mca_coll_gpucoll_call_stock_on_rail(void* handle, const int* ranks, int count,
                                        const struct gpucoll_args* args);

/* coll_gpucoll_datatype.c */
extern const struct gpucoll_type_services mca_coll_gpucoll_type_services;
void mca_coll_gpucoll_datatypes_close(void);

/* coll_gpucoll_request.c */
extern const struct gpucoll_request_services mca_coll_gpucoll_request_services;
int mca_coll_gpucoll_requests_open(void);
void mca_coll_gpucoll_requests_close(void);

#endif
