/* The functions through which the Open MPI component calls the core. */
#ifndef GPUCOLL_CORE_API_BRIDGE_H
#define GPUCOLL_CORE_API_BRIDGE_H

#include "core/call/services.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `services` and `settings` must last until `gpucoll_close`. Returns an MPI error code, and prints
 * the cause of an error. The component must publish `address` to the job's other processes. */
int gpucoll_open(const struct gpucoll_services* services, const struct gpucoll_settings* settings,
                 const struct gpucoll_job* job, const void** address, size_t* address_bytes);
void gpucoll_close(void);

/* Creating a team neither waits nor communicates. On an error it prints the cause, and returns
 * null. */
struct gpucoll_team* gpucoll_team_create(const struct gpucoll_comm* comm);
void gpucoll_team_destroy(struct gpucoll_team* team);

/* Returns whether this rank takes part in a report of the job. */
bool gpucoll_reports(void);
/* Makes that report at once, because the job is about to be aborted. */
void gpucoll_report_abort(void);

uint64_t gpucoll_team_count(struct gpucoll_team* team, enum gpucoll_counter counter);

/* Runs any collective in any form. Returns an MPI error code. */
int gpucoll_call(struct gpucoll_team* team, const struct gpucoll_args* args, void** request);

int gpucoll_request_start(struct gpucoll_request* request);
void gpucoll_request_destroy(struct gpucoll_request* request);

/* Returns the number of requests that it completed. */
int gpucoll_progress(void);

void gpucoll_drop_note(void* note);

/* Reduces host memory with the kernels' arithmetic. */
void gpucoll_reduce_on_host(enum gpucoll_element element, enum gpucoll_operator operation,
                            const void* in, void* in_out, uint64_t bytes);

#ifdef __cplusplus
}
#endif

#endif
