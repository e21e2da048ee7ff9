/* Checks that the running Open MPI is one whose internals this build was compiled against.
 *
 * The version alone is not enough: configure options change the layout of structures, and so did
 * release 5.0.10. Open MPI's classes record their own sizes, which reveals both kinds of change. */

#include "coll_gpucoll.h"

#define TEXT_OF(value) #value
#define SERIES(major, minor) TEXT_OF(major) "." TEXT_OF(minor) "."

static const char* first_difference(const char* library) {
  static const char series[] = "Open MPI v" SERIES(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION);
  if (strncmp(library, series, strlen(series)) != 0) return "its version";

#define COMPARE(type) \
  if (OBJ_CLASS(type)->cls_sizeof != sizeof(type)) return "the size of " #type
  COMPARE(opal_object_t);
  COMPARE(opal_proc_t);
  COMPARE(opal_convertor_t);
  COMPARE(opal_free_list_t);
  COMPARE(mca_coll_base_module_t);
  COMPARE(ompi_coll_base_nbc_request_t);
  COMPARE(ompi_communicator_t);
  COMPARE(ompi_datatype_t);
  COMPARE(ompi_group_t);
  COMPARE(ompi_op_t);
  return NULL;
}

bool mca_coll_gpucoll_fits_library(void) {
  char library[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  PMPI(Get_library_version)(library, &length);
  const char* difference = first_difference(library);
  if (difference == NULL) return true;

  /* `mca_coll_gpucoll_log` must not be used here, since it relies on Open MPI's structures. */
  fprintf(stderr,
          "gpucoll: not used. It was built for Open MPI %d.%d.%d, and this %.*s differs in %s. "
          "Build gpucoll again against the Open MPI that runs it.\n",
          OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION, (int)strcspn(library, ","),
          library, difference);
  return false;
}
