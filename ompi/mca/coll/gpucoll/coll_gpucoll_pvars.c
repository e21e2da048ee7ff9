/* Each communicator's counters, as MPI_T performance variables. */

#include "coll_gpucoll.h"

static int read_counter(const mca_base_pvar_t* variable, void* value, void* comm) {
  struct gpucoll_team* team = mca_coll_gpucoll_comm_services.team(comm);
  *(unsigned long long*)value =
      team != NULL ? gpucoll_team_count(team, (enum gpucoll_counter)(intptr_t)variable->ctx) : 0;
  return OMPI_SUCCESS;
}

void mca_coll_gpucoll_register_counters(const mca_base_component_t* component) {
#define ENTRY(name, help) {#name, help},
  static const char* const counters[][2] = {GPUCOLL_COUNTERS(ENTRY)};
  for (intptr_t counter = 0; counter < counter_end; ++counter) {
    mca_base_component_pvar_register(
        component, counters[counter][0], counters[counter][1], OPAL_INFO_LVL_4,
        MCA_BASE_PVAR_CLASS_COUNTER, MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL,
        MCA_BASE_VAR_BIND_MPI_COMM, MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS,
        read_counter, NULL, NULL, (void*)counter);
  }
}
