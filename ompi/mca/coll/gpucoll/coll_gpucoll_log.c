/* Prints gpucoll's messages through opal_output, and merges the warnings of a node's ranks.
 *
 * Warnings do not go through opal_show_help. Open MPI 4.1 on PMIx 4 loses many of its messages,
 * 5.0 ends each with a NUL byte that spoils the next line, and 6.0 has no external help files. */

#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for vasprintf */
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "coll_gpucoll.h"

static int stream = -1;
static pthread_t init_thread;
static bool merges;

void mca_coll_gpucoll_log_open(void) {
  opal_output_stream_t options;
  OBJ_CONSTRUCT(&options, opal_output_stream_t);
  options.lds_want_stderr = true;
  stream = opal_output_open(&options);
  OBJ_DESTRUCT(&options);
  init_thread = pthread_self();
  const bool* aggregate = mca_coll_gpucoll_ompi_parameter(GPUCOLL_HELP_AGGREGATE, NULL);
  merges = aggregate == NULL || *aggregate;
}

void mca_coll_gpucoll_log_close(void) {
  opal_output_close(stream);
  stream = -1;
}

/* opal_output has one buffer for all threads, and locks it only if the application asked for
 * threads. Without that lock, only the thread that initialized MPI may use it. */
static void print(const char* message) {
  if (stream >= 0 && (opal_using_threads() || pthread_equal(pthread_self(), init_thread)))
    opal_output(stream, "gpucoll: %s\n", message);
  else
    fprintf(stderr, "gpucoll: %s\n", message);
}

/* Each topic has a file among the node's session directories. The first rank to lock it prints, and
 * then makes it nonempty. The others wait for the lock, so none can abort before the line is out.
 * An old file does not count, since it may be left from a killed job whose mpirun had this pid. */
static void warn(const char* topic, const char* message) {
  enum { MAX_AGE_SECONDS = 10 };
  char path[PATH_MAX];
  int file = -1;
  if (merges && opal_process_info.num_local_peers > 0 &&
      opal_process_info.job_session_dir != NULL) {
    snprintf(path, sizeof path, GPUCOLL_SESSION_FILE, opal_process_info.job_session_dir, topic);
    file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  }
  struct stat status;
  if (file < 0 || flock(file, LOCK_EX) != 0 || fstat(file, &status) != 0 || status.st_size == 0 ||
      time(NULL) - status.st_mtime > MAX_AGE_SECONDS)
    print(message);
  if (file < 0) return;
  (void)!ftruncate(file, 1); /* if this fails, the other ranks merely print too */
  close(file);
}

const struct gpucoll_log_services mca_coll_gpucoll_log_services = {print, warn};

void mca_coll_gpucoll_log(const char* topic, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char* message = NULL;
  if (vasprintf(&message, format, arguments) < 0) message = NULL;
  va_end(arguments);
  const char* text = message != NULL ? message : format;
  topic != NULL ? warn(topic, text) : print(text);
  free(message);
}
