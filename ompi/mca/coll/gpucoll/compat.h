/* Includes Open MPI's internal headers, and hides the differences between its versions. */
#ifndef MCA_COLL_GPUCOLL_COMPAT_H
#define MCA_COLL_GPUCOLL_COMPAT_H

#include "ompi_config.h"
/* The other headers need ompi_config.h first. */
#include "mpi.h"
#include "ompi/communicator/communicator.h"
#include "ompi/constants.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/errhandler/errcode-internal.h"
#include "ompi/mca/coll/base/base.h"
#include "ompi/mca/coll/base/coll_base_util.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/mca/pml/base/base.h"
#include "ompi/mca/topo/topo.h"
#include "ompi/op/op.h"
#include "ompi/proc/proc.h"
#include "ompi/request/request.h"
#include "ompi/runtime/mpiruntime.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/datatype/opal_datatype_internal.h"
#include "opal/mca/base/mca_base_pvar.h"
#include "opal/mca/base/mca_base_vari.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/installdirs/installdirs.h"
#include "opal/runtime/opal.h"
#include "opal/runtime/opal_progress.h"
#include "opal/util/argv.h"
#include "opal/util/opal_environ.h"
#include "opal/util/output.h"
#include "opal/util/proc.h"

#if OMPI_MAJOR_VERSION == 4 && OMPI_MINOR_VERSION == 1

#include "opal/mca/pmix/pmix.h"

/* Open MPI 5 lacks these symbols. They are weak so that this build loads there and can decline. */
#pragma weak opal_pmix
#pragma weak opal_value_t_class
#pragma weak orte_process_info

#define GPUCOLL_COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0
#define GPUCOLL_NODE_SCOPE OPAL_PMIX_LOCAL
#define GPUCOLL_JOB_SCOPE OPAL_PMIX_GLOBAL
#define GPUCOLL_HELP_AGGREGATE "orte_base_help_aggregate"
/* The first rank to exit deletes the job's session directory, so this file goes next to it. */
#define GPUCOLL_SESSION_FILE "%s-gpucoll-%s"

static inline void gpucoll_context_id(const ompi_communicator_t* comm, uint64_t id[2]) {
  id[0] = 0;
  id[1] = comm->c_contextid;
}

typedef char* gpucoll_info_text;

static inline bool gpucoll_info_get(opal_info_t* info, const char* key, char* value) {
  int found = 0;
  opal_info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
  return found != 0;
}

/* Open MPI 4.1 stores a key that has no subscriber under a prefix, which this function removes. */
static inline bool gpucoll_info_key(opal_info_t* info, int index, char* key) {
  if (opal_info_get_nthkey(info, index, key) != OPAL_SUCCESS) return false;
  const size_t prefix = strlen(OPAL_INFO_SAVE_PREFIX);
  if (strncmp(key, OPAL_INFO_SAVE_PREFIX, prefix) == 0)
    memmove(key, key + prefix, strlen(key + prefix) + 1);
  return true;
}

static inline void gpucoll_await_job(void) {}

#elif (OMPI_MAJOR_VERSION == 5 && OMPI_MINOR_VERSION == 0) || OMPI_MAJOR_VERSION == 6

#include "opal/mca/pmix/pmix-internal.h"

#if OMPI_MAJOR_VERSION == 5
#define GPUCOLL_COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0
#else
#define GPUCOLL_COLL_VERSION MCA_COLL_BASE_VERSION_3_0_0
#endif
#define GPUCOLL_NODE_SCOPE PMIX_LOCAL
#define GPUCOLL_JOB_SCOPE PMIX_GLOBAL
#define GPUCOLL_HELP_AGGREGATE "base_help_aggregate" /* opal_base_help_aggregate to users */
#define GPUCOLL_SESSION_FILE "%s/gpucoll-%s"
#define GPUCOLL_HAVE_SHORT_FLOAT

static inline void gpucoll_context_id(const ompi_communicator_t* comm, uint64_t id[2]) {
  id[0] = comm->c_contextid.cid_base;
  id[1] = comm->c_contextid.cid_sub.u64;
}

typedef const char* gpucoll_info_text;

static inline bool gpucoll_info_get(opal_info_t* info, const char* key, char* value) {
  int found = 0;
  opal_cstring_t* text = NULL;
  opal_info_get(info, key, &text, &found);
  if (found == 0) return false;
  snprintf(value, MPI_MAX_INFO_VAL + 1, "%s", text->string);
  OBJ_RELEASE(text);
  return true;
}

static inline bool gpucoll_info_key(opal_info_t* info, int index, char* key) {
  opal_cstring_t* text = NULL;
  if (opal_info_get_nthkey(info, index, &text) != OPAL_SUCCESS) return false;
  snprintf(key, MPI_MAX_INFO_KEY + 1, "%s", text->string);
  OBJ_RELEASE(text);
  return true;
}

/* Waits a while for the job's other ranks to get this far. Open MPI 5's mpirun can hang if it
 * kills a rank that is still connecting to it. */
static inline void gpucoll_await_job(void) {
  const int seconds = 10;
  pmix_info_t timeout;
  PMIX_INFO_LOAD(&timeout, PMIX_TIMEOUT, &seconds, PMIX_INT);
  PMIx_Fence(NULL, 0, &timeout, 1);
}

#else
#error "gpucoll needs Open MPI 4.1, 5.0 or 6.0"
#endif

/* Arrays of counts and displacements. FIELDS stores an array in a `gpucoll_side`, and OF reads it
 * back. The "aints" are Neighbor_alltoallw's displacements, which have the type MPI_Aint. */
#if OMPI_MAJOR_VERSION < 6

typedef int gpucoll_count;
typedef const int* gpucoll_counts;
typedef const int* gpucoll_displacements;
typedef const MPI_Aint* gpucoll_aints;
#define GPUCOLL_COUNT_AT(array, index) (array)[index]
#define GPUCOLL_FIELDS_counts(array) .counts = (array)
#define GPUCOLL_FIELDS_displacements(array) .displacements = (array)
#define GPUCOLL_FIELDS_aints(array) .wide_displacements = (array)
#define GPUCOLL_OF_counts(side) (side)->counts
#define GPUCOLL_OF_displacements(side) (side)->displacements
#define GPUCOLL_OF_aints(side) (side)->wide_displacements
/* Before version 6, Open MPI itself copies a module's functions to the communicator. */
#define GPUCOLL_INSTALL(comm, name, function, module) (void)(comm)

#else

typedef size_t gpucoll_count;
typedef ompi_count_array_t gpucoll_counts;
typedef ompi_disp_array_t gpucoll_displacements;
typedef ompi_disp_array_t gpucoll_aints;
#define GPUCOLL_COUNT_AT(array, index) ompi_count_array_get(array, index)
#define GPUCOLL_FIELDS_(field, kind, array)                                             \
  .field = ompi_##kind##_array_is_64bit(array) ? NULL : ompi_##kind##_array_ptr(array), \
  .wide_##field = ompi_##kind##_array_is_64bit(array) ? ompi_##kind##_array_ptr(array) : NULL
#define GPUCOLL_OF_(field, kind, side)                                               \
  ((side)->wide_##field != NULL ? ompi_##kind##_array_create_c((side)->wide_##field) \
                                : ompi_##kind##_array_create((side)->field))
#define GPUCOLL_FIELDS_counts(array) GPUCOLL_FIELDS_(counts, count, array)
#define GPUCOLL_FIELDS_displacements(array) GPUCOLL_FIELDS_(displacements, disp, array)
#define GPUCOLL_FIELDS_aints GPUCOLL_FIELDS_displacements
#define GPUCOLL_OF_counts(side) GPUCOLL_OF_(counts, count, side)
#define GPUCOLL_OF_displacements(side) GPUCOLL_OF_(displacements, disp, side)
#define GPUCOLL_OF_aints GPUCOLL_OF_displacements
#define GPUCOLL_INSTALL(comm, name, function, module) \
  MCA_COLL_INSTALL_API(comm, name, function, module, "gpucoll")

#endif

/* PMPI(name) is the function PMPI_name that takes Open MPI's internal handles. A program that is
 * built for the standard ABI has functions of the same names, which take other handles and would be
 * found first. RTLD_NEXT searches only the libraries that the component itself links, and naming
 * the function keeps a linker with --as-needed from dropping its library. */
#if OMPI_MAJOR_VERSION < 6
#define PMPI(name) PMPI_##name
#else
#include <dlfcn.h>
#define PMPI(name)                                                       \
  ({                                                                     \
    static void* _Atomic function;                                       \
    if (function == NULL) function = dlsym(RTLD_NEXT, "PMPI_" #name);    \
    function != NULL ? (__typeof__(&PMPI_##name))function : PMPI_##name; \
  })
#endif

#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI

#include "ompi/runtime/params.h"

/* Open MPI 4.1 lacks this symbol, and must be able to load this build. */
#pragma weak ompi_ftmpi_enabled

static inline int gpucoll_peer_error(void) {
  return ompi_ftmpi_enabled ? MPI_ERR_PROC_FAILED : MPI_ERR_OTHER;
}

static inline int gpucoll_comm_failure(ompi_communicator_t* comm) {
  if (ompi_comm_is_revoked(comm)) return MPI_ERR_REVOKED;
  return ompi_comm_coll_revoked(comm) ? MPI_ERR_PROC_FAILED : MPI_SUCCESS;
}

#else

static inline int gpucoll_peer_error(void) { return MPI_ERR_OTHER; }

static inline int gpucoll_comm_failure(ompi_communicator_t* comm) {
  (void)comm;
  return MPI_SUCCESS;
}

#endif

#endif
