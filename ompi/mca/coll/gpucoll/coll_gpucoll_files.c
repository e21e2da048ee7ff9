/* Reads the MCA parameter files again, with Open MPI's parser. Open MPI's own interface shows only
 * registered names, and for each name only the value that took precedence. */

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

const void* mca_coll_gpucoll_ompi_parameter(const char* name, mca_base_var_source_t* source) {
  int index = 0;
  const void* value = NULL;
  if (mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS)
    mca_base_var_get_value(index, (void*)&value, source, NULL);
  return value;
}

static void visit_list(char* const* list, mca_coll_gpucoll_visitor visit, void* context) {
  if (list == NULL || *list == NULL || strcmp(*list, "none") == 0) return;
  char** paths = opal_argv_split(*list, ',');
  for (char** path = paths; path != NULL && *path != NULL; ++path)
    visit_file(*path, visit, context);
  opal_argv_free(paths);
}

void mca_coll_gpucoll_visit_files(mca_coll_gpucoll_visitor visit, void* context) {
  /* These are the files of `mpirun --tune`. */
  visit_list(mca_coll_gpucoll_ompi_parameter("mca_base_envar_file_prefix", NULL), visit, context);
  mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
  char* const* list = mca_coll_gpucoll_ompi_parameter("mca_base_param_files", &source);
  /* Open MPI 5's mpirun reads the user's and the system's file itself, and passes their values
   * on. It sets these two variables, which remove both files from the ranks' list. */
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
