/* Declarations that the component's files share. */
#ifndef MCA_COLL_GPUCOLL_H
#define MCA_COLL_GPUCOLL_H

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compat.h"
#include "core/api/bridge.h"
#include "core/tuning/parameters.h"

typedef struct {
  mca_coll_base_module_t super;
  ompi_communicator_t* comm;
  struct gpucoll_team* team;
  ompi_communicator_t* rail;         /* null until a collnet algorithm needs it */
  mca_coll_base_comm_coll_t stock;   /* the functions and modules used without gpucoll */
  const mca_coll_base_module_t* han; /* coll/han's module under Open MPI 4.1; see `call_han` */
} mca_coll_gpucoll_module_t;

OBJ_CLASS_DECLARATION(mca_coll_gpucoll_module_t);

/* Adds a name to an opal_argv list. Returns false if the list already had that name. */
static inline bool gpucoll_add_new(char*** names, const char* name) {
  const int before = opal_argv_count(*names);
  opal_argv_append_unique_nosize(names, name, false);
  return opal_argv_count(*names) > before;
}

struct gpucoll_block {
  char* data;
  size_t count;
  ompi_datatype_t* type;
};

/* Returns one block of a side of Alltoall(v, w) or Neighbor_alltoall(v, w). */
static inline struct gpucoll_block gpucoll_block_of(const struct gpucoll_side* side, int index) {
  const size_t count = gpucoll_count_at(side, index);
  const ptrdiff_t offset = gpucoll_displacement_at(side, index, index * (ptrdiff_t)count);
  if (side->types != NULL)
    return (struct gpucoll_block){(char*)side->buffer + offset, count, side->types[index]};
  ptrdiff_t extent = 0;
  ompi_datatype_type_extent(side->type, &extent);
  return (struct gpucoll_block){(char*)side->buffer + offset * extent, count, side->type};
}

/* coll_gpucoll_abi.c */
bool mca_coll_gpucoll_fits_library(void);

/* coll_gpucoll_abort.c */
void mca_coll_gpucoll_watch_aborts(bool on);

/* coll_gpucoll_log.c */
extern const struct gpucoll_log_services mca_coll_gpucoll_log_services;
void mca_coll_gpucoll_log_open(void);
void mca_coll_gpucoll_log_close(void);
/* Prints one line. With a topic, the line is a warning that is merged with the other ranks'. */
__attribute__((format(printf, 2, 3))) void mca_coll_gpucoll_log(const char* topic,
                                                                const char* format, ...);

/* coll_gpucoll_params.c. Registration returns false if a value is bad. */
bool mca_coll_gpucoll_register_settings(const mca_base_component_t* component,
                                        struct gpucoll_settings* settings);
/* Warns about misspelt gpucoll parameters in the environment and the configuration files. */
void mca_coll_gpucoll_check_names(void);
/* Returns the parameter that a misspelt name or info key probably stands for, or null. */
const struct gpucoll_parameter* mca_coll_gpucoll_meant_by(const char* name);
/* A printf format that takes a parameter's name, the value, and the valid values. */
#define GPUCOLL_BAD_VALUE "%s has a bad value, \"%s\". Valid values: %s."

/* coll_gpucoll_files.c. Visits the MCA parameter files' settings, in order of precedence. */
typedef void (*mca_coll_gpucoll_visitor)(const char* name, const char* value, void* context);
void mca_coll_gpucoll_visit_files(mca_coll_gpucoll_visitor visit, void* context);
/* Returns a pointer to the value of one of Open MPI's MCA parameters, or null if there is none. */
const void* mca_coll_gpucoll_ompi_parameter(const char* name, mca_base_var_source_t* source);

/* coll_gpucoll_selection.c */
int mca_coll_gpucoll_open_stock_components(void);
void mca_coll_gpucoll_win_ties(void);
/* Warns if another component outranks gpucoll. The communicator's modules must all be enabled. */
void mca_coll_gpucoll_check_priority(const ompi_communicator_t* comm);

/* coll_gpucoll_info.c */
void mca_coll_gpucoll_subscribe(ompi_communicator_t* comm);
unsigned mca_coll_gpucoll_info_epoch(void);
bool mca_coll_gpucoll_read_info(void* module, struct gpucoll_settings* settings, char** complaint);

/* coll_gpucoll_pvars.c */
void mca_coll_gpucoll_register_counters(const mca_base_component_t* component);

/* coll_gpucoll_collectives.c */
void mca_coll_gpucoll_set_functions(mca_coll_base_module_t* module);
int mca_coll_gpucoll_call_stock(void* handle, const struct gpucoll_args* args, void** request);

/* coll_gpucoll_workarounds.c */
int mca_coll_gpucoll_call_on_host(void* module, const struct gpucoll_args* args, void** request);

/* coll_gpucoll_exchange.c. The first two functions run Neighbor_alltoall(v, w) on a Cartesian grid,
 * and Alltoallv or Alltoallw with MPI_IN_PLACE. */
struct gpucoll_exchange;
int mca_coll_gpucoll_exchange_on_grid(mca_coll_gpucoll_module_t* module,
                                      const struct gpucoll_args* args, ompi_request_t** request);
int mca_coll_gpucoll_exchange_in_place(mca_coll_gpucoll_module_t* module,
                                       const struct gpucoll_args* args, ompi_request_t** request);
int mca_coll_gpucoll_exchange_start(struct gpucoll_exchange* exchange);
void mca_coll_gpucoll_exchange_free(struct gpucoll_exchange* exchange);
int mca_coll_gpucoll_exchange_progress(void);

/* coll_gpucoll_module.c */
mca_coll_base_module_t* mca_coll_gpucoll_module_create(void);

/* coll_gpucoll_comm.c */
extern const struct gpucoll_comm_services mca_coll_gpucoll_comm_services;
int mca_coll_gpucoll_publish_address(const void* address, size_t bytes, bool beyond_node);

/* coll_gpucoll_datatype.c */
extern const struct gpucoll_type_services mca_coll_gpucoll_type_services;
void mca_coll_gpucoll_datatypes_close(void);

/* coll_gpucoll_pml.c */
extern const struct gpucoll_pml_services mca_coll_gpucoll_pml_services;

/* coll_gpucoll_request.c */
extern const struct gpucoll_request_services mca_coll_gpucoll_request_services;
int mca_coll_gpucoll_requests_open(void);
void mca_coll_gpucoll_requests_close(void);
/* Returns a request that owns the exchange, and has not started. */
ompi_request_t* mca_coll_gpucoll_exchange_request(mca_coll_gpucoll_module_t* module,
                                                  struct gpucoll_exchange* exchange,
                                                  bool persistent);

#endif
