/* A communicator's info keys. The key "gpucoll_NAME" overrides the MCA parameter NAME. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for asprintf and strcasestr */
#include <stdatomic.h>

#include "coll_gpucoll.h"

#define PREFIX "gpucoll_"
#define KEY(name) PREFIX #name,

static const char* const keys[] = {GPUCOLL_COMMON_SETTINGS(KEY) KEY(traffic_class)
                                       KEY(net_devices)};
enum { KEYS = sizeof keys / sizeof keys[0] };

/* The core's epoch starts at 0, so it reads each communicator once and finds any misspelt key. */
static atomic_uint epoch = 1;

unsigned mca_coll_gpucoll_info_epoch(void) { return epoch; }

/* Open MPI keeps only the keys that a subscriber accepts. */
// NOLINTNEXTLINE(readability-non-const-parameter): the signature is Open MPI's
static gpucoll_info_text accept_key(opal_infosubscriber_t* comm, gpucoll_info_text key,
                                    gpucoll_info_text value) {
  (void)comm;
  (void)key;
  if (value == NULL || *value == '\0') return NULL;
  ++epoch;
  return value;
}

void mca_coll_gpucoll_subscribe(ompi_communicator_t* comm) {
  for (int i = 0; i < KEYS; ++i)
    opal_infosubscribe_subscribe(&comm->super, (gpucoll_info_text)keys[i], "", accept_key);
}

/* Returns the info key that overrides a parameter, or null if there is none. */
static const char* key_of(const struct gpucoll_parameter* parameter) {
  for (int i = 0; i < KEYS && parameter != NULL; ++i) {
    if (strcmp(keys[i] + strlen(PREFIX), parameter->name) == 0) return keys[i];
  }
  return NULL;
}

/* MPI requires that unknown keys be ignored, so they are no error. Only the first communicator
 * with such keys gets a warning, since a program may create thousands with the same keys. */
static void check_keys(opal_info_t* info) {
  static atomic_bool warned;
  if (warned) return;
  char key[MPI_MAX_INFO_KEY + 1];
  char** reported = NULL;
  int count = 0;
  opal_info_get_nkeys(info, &count);
  for (int i = 0; i < count && gpucoll_info_key(info, i, key); ++i) {
    if (strcasestr(key, "gpucol") == NULL) continue;
    const char* meant = key_of(mca_coll_gpucoll_meant_by(key));
    if ((meant != NULL && strcmp(key, meant) == 0) || !gpucoll_add_new(&reported, key)) continue;
    warned = true;
    mca_coll_gpucoll_log(NULL, "%s is not an info key, and is ignored.%s%s%s", key,
                         meant != NULL ? " Did you mean " : "", meant != NULL ? meant : "",
                         meant != NULL ? "?" : "");
  }
  opal_argv_free(reported);
}

bool mca_coll_gpucoll_read_info(void* module, struct gpucoll_settings* settings, char** error) {
  opal_info_t* info = ((mca_coll_gpucoll_module_t*)module)->comm->super.s_info;
  if (info == NULL) return false;
  if (OPAL_PROC_MY_NAME.vpid == 0) check_keys(info);
  bool found = false;
  for (int i = 0; i < KEYS && *error == NULL; ++i) {
    char value[MPI_MAX_INFO_VAL + 1];
    if (!gpucoll_info_get(info, keys[i], value) || value[strspn(value, " \t\r\n")] == '\0')
      continue;
    found = true;
    const char* name = keys[i] + strlen(PREFIX);
    const struct gpucoll_parameter* parameter = gpucoll_parameter_named(name);
    if (!gpucoll_parameter_read(parameter, value, settings) &&
        asprintf(error, "the info key " PREFIX GPUCOLL_BAD_VALUE, name, value, parameter->valid) <
            0)
      *error = NULL;
    if (settings->net_devices == value) settings->net_devices = strdup(value);
    /* These keys also override the per-collective parameters, such as bcast_algorithm. */
    if (strcmp(name, "algorithm") == 0)
      memset(settings->algorithm_of, 0, sizeof settings->algorithm_of);
    if (strcmp(name, "protocol") == 0)
      memset(settings->protocol_of, 0, sizeof settings->protocol_of);
  }
  return found;
}
