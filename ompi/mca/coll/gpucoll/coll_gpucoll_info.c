/* A communicator's info keys. Each is "gpucoll_" and the name of the parameter that it overrules.
 */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for asprintf */
#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "coll_gpucoll.h"

#define PREFIX "gpucoll_"
#define NUMBER(name) {PREFIX #name, offsetof(struct gpucoll_settings, name)},

static const char devices_key[] = PREFIX "net_devices";
static const struct {
  const char* key;
  size_t offset;
} numbers[] = {GPUCOLL_COMMON_SETTINGS(NUMBER) NUMBER(traffic_class)};
enum { NUMBERS = sizeof numbers / sizeof numbers[0] };

static atomic_uint epoch;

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
  for (int i = 0; i <= NUMBERS; ++i) {
    opal_infosubscribe_subscribe(&comm->super,
                                 (gpucoll_info_text)(i < NUMBERS ? numbers[i].key : devices_key),
                                 "", accept_key);
  }
}

/* Without blanks around it. Returns false if that leaves nothing. */
static bool read_key(ompi_communicator_t* comm, const char* key, char value[MPI_MAX_INFO_VAL + 1]) {
  if (!gpucoll_info_get(comm->super.s_info, key, value)) return false;
  const char* begin = value;
  while (isspace((unsigned char)*begin)) ++begin;
  size_t length = strlen(begin);
  while (length > 0 && isspace((unsigned char)begin[length - 1])) --length;
  memmove(value, begin, length);
  value[length] = '\0';
  return length > 0;
}

bool mca_coll_gpucoll_read_info(void* module, struct gpucoll_settings* settings, char** complaint) {
  ompi_communicator_t* comm = ((mca_coll_gpucoll_module_t*)module)->comm;
  char value[MPI_MAX_INFO_VAL + 1];
  bool found = read_key(comm, devices_key, value);
  if (found) settings->net_devices = strdup(value);
  for (int i = 0; i < NUMBERS && *complaint == NULL; ++i) {
    if (!read_key(comm, numbers[i].key, value)) continue;
    found = true;
    int* setting = (int*)((char*)settings + numbers[i].offset);
    char* valid = mca_coll_gpucoll_parse_setting(numbers[i].key + strlen(PREFIX), value, setting);
    if (valid != NULL && asprintf(complaint, "the info key %s has a bad value. Valid values: %s.",
                                  numbers[i].key, valid) < 0)
      *complaint = NULL;
    free(valid);
    /* A key also goes before the parameters for single collectives. */
    if (setting == &settings->algorithm)
      memset(settings->algorithm_of, 0, sizeof settings->algorithm_of);
    if (setting == &settings->protocol)
      memset(settings->protocol_of, 0, sizeof settings->protocol_of);
  }
  return found;
}
