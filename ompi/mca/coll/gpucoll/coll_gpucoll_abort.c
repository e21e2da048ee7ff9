/* Lets the core print its report when the job is aborted.
 *
 * Open MPI tells no component of an abort, and then ends the process with _exit. But MPI_Abort and
 * the fatal error handler first show a help message, through a function pointer that is meant to be
 * replaced. Open MPI 6 has no such pointer. */

#include "coll_gpucoll.h"

#if OMPI_MAJOR_VERSION < 6

#include "opal/util/show_help.h"
#if OMPI_MAJOR_VERSION == 4
#include "orte/util/show_help.h"
#endif

static opal_show_help_fn_t replaced;

/* The replaced function has no form that takes a va_list, so this does what that function does. */
static int pass_on(const char* file, const char* topic, int has_header, va_list arguments) {
#if OMPI_MAJOR_VERSION == 4
  char* text = opal_show_help_vstring(file, topic, has_header, arguments);
  const int status = text != NULL ? orte_show_help_norender(file, topic, has_header, text) : 0;
  free(text);
  return status;
#else
  return opal_show_vhelp(file, topic, has_header, arguments);
#endif
}

static int show_help(const char* file, const char* topic, int has_header, ...) {
  if (strcmp(topic, "mpi-abort") == 0 || strstr(topic, "mpi_errors_are_fatal") == topic)
    gpucoll_report_abort();
  va_list arguments;
  va_start(arguments, has_header);
  const int status = pass_on(file, topic, has_header, arguments);
  va_end(arguments);
  return status;
}

void mca_coll_gpucoll_watch_aborts(bool on) {
  if (on == (opal_show_help == show_help)) return;
  if (on) replaced = opal_show_help;
  opal_show_help = on ? show_help : replaced;
}

#else

void mca_coll_gpucoll_watch_aborts(bool on) { (void)on; }

#endif
