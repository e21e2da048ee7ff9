/* Open MPI's configuration files. Open MPI shows only the value that won, and only for a name that
 * is registered, so these functions read the files again with its own parser. */

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coll_gpucoll.h"

static void visit_file(const char* path, mca_coll_gpucoll_visitor visit, void* context) {
  opal_list_t lines;
  OBJ_CONSTRUCT(&lines, opal_list_t);
  mca_base_parse_paramfile(path, &lines);
  mca_base_var_file_value_t* line = NULL;
  OPAL_LIST_FOREACH(line, &lines, mca_base_var_file_value_t) {
    visit(line->mbvfv_var, line->mbvfv_value != NULL ? line->mbvfv_value : "", context);
  }
  OPAL_LIST_DESTRUCT(&lines);
}

/* The value of one of Open MPI's parameters that list files, the strongest first. */
static const char* file_list(const char* variable, mca_base_var_source_t* source) {
  int index = 0;
  char* const* list = NULL;
  if (mca_base_var_find_by_name(variable, &index) != OPAL_SUCCESS ||
      mca_base_var_get_value(index, (void*)&list, source, NULL) != OPAL_SUCCESS || list == NULL)
    return NULL;
  return *list;
}

static void visit_list(const char* list, mca_coll_gpucoll_visitor visit, void* context) {
  if (list == NULL || strcmp(list, "none") == 0) return;
  char** paths = opal_argv_split(list, ',');
  for (char** path = paths; path != NULL && *path != NULL; ++path)
    visit_file(*path, visit, context);
  opal_argv_free(paths);
}

void mca_coll_gpucoll_visit_files(mca_coll_gpucoll_visitor visit, void* context) {
  visit_list(file_list("mca_base_envar_file_prefix", NULL), visit, context); /* mpirun --tune */
  mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
  const char* list = file_list("mca_base_param_files", &source);
  /* Open MPI 5's mpirun reads the usual two files itself, passes on the values that its command
   * line does not overrule, and takes the files off the ranks' list with these variables. */
  if (source != MCA_BASE_VAR_SOURCE_DEFAULT ||
      (getenv("OPAL_USER_PARAMS_GIVEN") == NULL && getenv("OPAL_SYS_PARAMS_GIVEN") == NULL)) {
    visit_list(list, visit, context);
    return;
  }
  char path[PATH_MAX];
  const char* home = opal_home_directory();
  if (OPAL_WANT_HOME_CONFIG_FILES && home != NULL) {
    snprintf(path, sizeof path, "%s/.openmpi/mca-params.conf", home);
    visit_file(path, visit, context);
  }
  snprintf(path, sizeof path, "%s/openmpi-mca-params.conf", opal_install_dirs.sysconfdir);
  visit_file(path, visit, context);
}
