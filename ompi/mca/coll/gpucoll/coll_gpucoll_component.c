/* The component structure, through which Open MPI opens gpucoll and asks it for modules. */

#include "coll_gpucoll.h"
#include "include/gpucoll.h"

static struct gpucoll_settings settings;
static struct gpucoll_services services;
static bool settings_valid;
static bool core_open;

static int register_component(void);

static void retain(void* object) { OBJ_RETAIN(object); }
static void release(void* object) { OBJ_RELEASE(object); }
static void progress(void) { opal_progress(); }

/* A job that went on without gpucoll would crash later, on its first device buffer. */
static void end_job(void) {
  gpucoll_await_job();
  exit(EXIT_FAILURE);
}

static int open_core(void) {
  services = (struct gpucoll_services){.log = mca_coll_gpucoll_log_services,
                                       .type = mca_coll_gpucoll_type_services,
                                       .comm = mca_coll_gpucoll_comm_services,
                                       .request = mca_coll_gpucoll_request_services,
                                       .pml = mca_coll_gpucoll_pml_services,
                                       .retain = retain,
                                       .release = release,
                                       .progress = progress,
                                       .world = MPI_COMM_WORLD,
                                       .in_place = MPI_IN_PLACE,
                                       .root = MPI_ROOT,
                                       .proc_null = MPI_PROC_NULL,
                                       .usage_error = MPI_ERR_ARG,
                                       .peer_error = gpucoll_peer_error(),
                                       .other_error = MPI_ERR_OTHER};
  const struct gpucoll_job job = {.rank = (int)OPAL_PROC_MY_NAME.vpid,
                                  .size = (int)ompi_process_info.num_procs,
                                  .rank_on_node = opal_process_info.my_local_rank,
                                  .ranks_on_node = (int)opal_process_info.num_local_peers + 1,
                                  .host = opal_process_info.nodename};
  const void* address = NULL;
  size_t bytes = 0;
  if (gpucoll_open(&services, &settings, &job, &address, &bytes) != 0) end_job();
  core_open = true;
  opal_progress_register(gpucoll_progress);
  opal_progress_register(mca_coll_gpucoll_exchange_progress);
  mca_coll_gpucoll_watch_aborts(gpucoll_reports());
  const int status = mca_coll_gpucoll_requests_open();
  return status != OMPI_SUCCESS
             ? status
             : mca_coll_gpucoll_publish_address(address, bytes, job.size > job.ranks_on_node);
}

static int open_component(void) {
  if (!settings_valid) end_job();
  mca_coll_gpucoll_log_open();
  if (OPAL_PROC_MY_NAME.vpid == 0) mca_coll_gpucoll_check_names();
  const int status = mca_coll_gpucoll_open_stock_components();
  return status != OMPI_SUCCESS || settings.priority < 0 ? status : open_core();
}

static int close_component(void) {
  if (core_open) {
    opal_progress_unregister(gpucoll_progress);
    opal_progress_unregister(mca_coll_gpucoll_exchange_progress);
    mca_coll_gpucoll_watch_aborts(false);
    gpucoll_close();
    mca_coll_gpucoll_requests_close();
    mca_coll_gpucoll_datatypes_close();
  }
  core_open = false;
  mca_coll_gpucoll_log_close();
  return OMPI_SUCCESS;
}

static int init_query(bool progress_threads, bool mpi_threads) {
  (void)progress_threads;
  (void)mpi_threads;
  if (!core_open) return OMPI_ERR_NOT_AVAILABLE;
  mca_coll_gpucoll_win_ties();
  return OMPI_SUCCESS;
}

static mca_coll_base_module_t* comm_query(ompi_communicator_t* comm, int* priority) {
  /* MPI_Init selects modules for MPI_COMM_SELF after it has enabled all of MPI_COMM_WORLD's. */
  if (comm == MPI_COMM_SELF && OPAL_PROC_MY_NAME.vpid == 0)
    mca_coll_gpucoll_check_priority(MPI_COMM_WORLD);
  *priority = settings.priority;
  return mca_coll_gpucoll_module_create();
}

__attribute__((visibility("default"))) mca_coll_base_component_t mca_coll_gpucoll_component = {
    .collm_version = {GPUCOLL_COLL_VERSION, .mca_component_name = "gpucoll",
                      .mca_component_major_version = GPUCOLL_VERSION_MAJOR,
                      .mca_component_minor_version = GPUCOLL_VERSION_MINOR,
                      .mca_component_release_version = GPUCOLL_VERSION_PATCH,
                      .mca_open_component = open_component, .mca_close_component = close_component,
                      .mca_register_component_params = register_component},
    .collm_init_query = init_query,
    .collm_comm_query = comm_query};

static int register_component(void) {
  if (!mca_coll_gpucoll_fits_library()) return OMPI_ERR_NOT_AVAILABLE;
  /* Open MPI may register a component that it never opens or closes. */
  mca_coll_gpucoll_log_open();
  settings_valid =
      mca_coll_gpucoll_register_settings(&mca_coll_gpucoll_component.collm_version, &settings);
  mca_coll_gpucoll_log_close();
  mca_coll_gpucoll_register_counters(&mca_coll_gpucoll_component.collm_version);
  return OMPI_SUCCESS;
}
