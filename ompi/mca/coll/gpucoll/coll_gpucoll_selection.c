/* Makes sure that the stock coll components are open, and that gpucoll is selected above them. */

#include "coll_gpucoll.h"

static const char own_name[] = "gpucoll";

/* Visits a file's setting. The first value of `coll` that selects any other component is stored in
 * `*selection`, rewritten to leave gpucoll out. */
static void take_selection(const char* name, const char* value, void* selection) {
  char** result = selection;
  if (*result != NULL || (strcmp(name, "coll") != 0 && strcmp(name, "ompi_coll") != 0)) return;
  char* list = strdup(value);
  if (list == NULL) return;
  gpucoll_tidy_list(list);
  const size_t carets = strspn(list, "^");
  char** names = opal_argv_split(list + carets, ',');
  char** others = NULL;
  if (carets > 0 || names == NULL) opal_argv_append_nosize(&others, "^gpucoll");
  for (char** each = names; each != NULL && *each != NULL; ++each) {
    if (strcmp(*each, own_name) != 0) opal_argv_append_nosize(&others, *each);
  }
  if (others != NULL) *result = opal_argv_join(others, ',');
  opal_argv_free(others);
  opal_argv_free(names);
  free(list);
}

/* `--mca coll gpucoll` names no other component, but every communicator needs the stock ones. So
 * this function opens the components that the job would have had without that option, which the
 * parameter files may limit, and adds them to the framework's list. */
int mca_coll_gpucoll_open_stock_components(void) {
  static char all_others[] = "^gpucoll";
  mca_base_framework_t* coll = &ompi_coll_base_framework;
  if (coll->framework_selection == NULL || strcmp(coll->framework_selection, own_name) != 0) {
    return OMPI_SUCCESS;
  }
  char* configured = NULL;
  mca_coll_gpucoll_visit_files(take_selection, (void*)&configured);
  mca_base_framework_t others = *coll;
  others.framework_selection = configured != NULL ? configured : all_others;
  OBJ_CONSTRUCT(&others.framework_components, opal_list_t);
  OBJ_CONSTRUCT(&others.framework_failed_components, opal_list_t);
  int status = mca_base_framework_components_register(&others, MCA_BASE_REGISTER_DEFAULT);
  if (status == OMPI_SUCCESS) {
    status = mca_base_framework_components_open(&others, MCA_BASE_OPEN_DEFAULT);
  }
  /* They go at the front, so that the loop that is opening gpucoll does not open them again. */
  opal_list_join(&coll->framework_components, opal_list_get_first(&coll->framework_components),
                 &others.framework_components);
  OBJ_DESTRUCT(&others.framework_components);
  OPAL_LIST_DESTRUCT(&others.framework_failed_components);
  free(configured);
  return status;
}

/* Open MPI caps priorities at 100, sorts the components with qsort, and puts the last on top.
 * glibc's qsort keeps equals in order, so the last in the framework's list wins a tie, and the
 * others keep the order that they have without gpucoll.
 *
 * This runs inside Open MPI's loop of initial queries. That loop has already saved its next item,
 * so it skips no component. It queries gpucoll a second time, and gpucoll then stays last. */
void mca_coll_gpucoll_win_ties(void) {
  opal_list_t* components = &ompi_coll_base_framework.framework_components;
  mca_base_component_list_item_t* item = NULL;
  OPAL_LIST_FOREACH(item, components, mca_base_component_list_item_t) {
    if (strcmp(item->cli_component->mca_component_name, own_name) != 0) continue;
    opal_list_remove_item(components, &item->super);
    opal_list_append(components, &item->super);
    return;
  }
}

/* Returns whether a module serves any collective other than Barrier. */
static bool takes_buffers(const mca_coll_base_comm_coll_t* table,
                          const mca_coll_base_module_t* module) {
#define HAS(name)                                                                         \
  if (coll_##name != coll_barrier &&                                                      \
      (table->coll_##name##_module == module || table->coll_i##name##_module == module || \
       table->coll_##name##_init_module == module))                                       \
    return true;
  GPUCOLL_COLLECTIVES(HAS)
#undef HAS
  return false;
}

void mca_coll_gpucoll_check_priority(const ompi_communicator_t* comm) {
  if (comm->c_coll == NULL || comm->c_coll->module_list == NULL) return;
  const mca_coll_base_avail_coll_t* own = NULL;
  const mca_coll_base_avail_coll_t* winner = NULL;
  mca_coll_base_avail_coll_t* each = NULL;
  OPAL_LIST_FOREACH(each, comm->c_coll->module_list, mca_coll_base_avail_coll_t) {
    const char* name = each->ac_component_name;
    /* These two components pass every call on to the module below them. */
    if (strcmp(name, "monitoring") == 0 || strcmp(name, "sync") == 0) continue;
    if (own != NULL && takes_buffers(comm->c_coll, each->ac_module)) winner = each;
    if (strcmp(name, own_name) == 0) own = each;
  }
  if (winner == NULL) return;
  mca_coll_gpucoll_log(NULL,
                       "coll/%s (priority %d) outranks gpucoll (priority %d), and gets the device "
                       "buffers of its collectives. Set coll_gpucoll_priority to 100, or lower "
                       "coll_%s_priority.",
                       winner->ac_component_name, winner->ac_priority, own->ac_priority,
                       winner->ac_component_name);
}
