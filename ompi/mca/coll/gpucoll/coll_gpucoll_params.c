/* Registers the MCA parameters. Each is a string that gpucoll parses itself, because Open MPI's
 * parser for numbers silently reads "5m" as 5,242,880 and any word as 0. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for strcasestr and environ */
#include "coll_gpucoll.h"

/* Open MPI owns the strings, and frees them when it closes the component. */
static char* texts[GPUCOLL_MAX_PARAMETERS];

static bool register_one(const mca_base_component_t* component,
                         const struct gpucoll_parameter* parameter, char** text,
                         struct gpucoll_settings* settings) {
  char help[512];
  snprintf(help, sizeof help, "%s Valid values: %s.", parameter->help, parameter->valid);
  *text = (char*)parameter->preset;
  if (mca_base_component_var_register(component, parameter->name, help, MCA_BASE_VAR_TYPE_STRING,
                                      NULL, 0, 0, OPAL_INFO_LVL_1 + parameter->level - 1,
                                      MCA_BASE_VAR_SCOPE_READONLY, text) < 0) {
    mca_coll_gpucoll_log(parameter->name, "Open MPI cannot register coll_gpucoll_%s.",
                         parameter->name);
    return false;
  }
  if (gpucoll_parameter_read(parameter, *text, settings)) return true;
  mca_coll_gpucoll_log(parameter->name, "coll_gpucoll_" GPUCOLL_BAD_VALUE, parameter->name, *text,
                       parameter->valid);
  return false;
}

bool mca_coll_gpucoll_register_settings(const mca_base_component_t* component,
                                        struct gpucoll_settings* settings) {
  bool valid = true;
  const struct gpucoll_parameter* parameter = NULL;
  for (int i = 0; (parameter = gpucoll_parameter_at(i)) != NULL; ++i)
    valid = register_one(component, parameter, &texts[i], settings) && valid;
  /* Open MPI caps priorities at 100, so ranks that differ only above 100 do not conflict. */
  if (settings->priority > 100) settings->priority = 100;
  return valid;
}

const struct gpucoll_parameter* mca_coll_gpucoll_meant_by(const char* name) {
  const char* ours = strcasestr(name, "gpucol");
  const char* rest = ours != NULL ? strpbrk(ours, "_-.") : NULL;
  return rest != NULL ? gpucoll_parameter_like(rest + 1) : NULL;
}

/* mpirun may copy a file's settings to the environment, so `seen` lists the names reported. */
static void check_name(const char* name, const char* value, void* seen) {
  (void)value;
  const char* plain = strncmp(name, "ompi_", strlen("ompi_")) == 0 ? name + strlen("ompi_") : name;
  int index = 0;
  if (strcasestr(name, "gpucol") == NULL || strncmp(name, "SOURCE_", strlen("SOURCE_")) == 0 ||
      mca_base_var_find_by_name(plain, &index) == OPAL_SUCCESS || !gpucoll_add_new(seen, name))
    return;
  const struct gpucoll_parameter* meant = mca_coll_gpucoll_meant_by(name);
  char hint[128] = "\"ompi_info --param coll gpucoll --level 9\" lists the parameters.";
  if (meant != NULL) snprintf(hint, sizeof hint, "Did you mean coll_gpucoll_%s?", meant->name);
  mca_coll_gpucoll_log(NULL, "%s is not a parameter, and is ignored. %s", name, hint);
}

void mca_coll_gpucoll_check_names(void) {
  static const char prefix[] = "OMPI_MCA_";
  char** reported = NULL;
  for (char** entry = environ; *entry != NULL; ++entry) {
    if (strncmp(*entry, prefix, strlen(prefix)) != 0) continue;
    const char* begin = *entry + strlen(prefix);
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(begin, "="), begin);
    check_name(name, NULL, (void*)&reported);
  }
  mca_coll_gpucoll_visit_files(check_name, (void*)&reported);
  opal_argv_free(reported);
}
