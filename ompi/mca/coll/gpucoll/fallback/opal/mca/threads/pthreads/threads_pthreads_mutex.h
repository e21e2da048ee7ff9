/* The installed headers of Open MPI 5 and 6 include the three files in this folder, which Open MPI
 * does not install. They bind its threads to POSIX's. Functions that gpucoll never reaches are only
 * declared. */
#ifndef GPUCOLL_FALLBACK_MUTEX_H
#define GPUCOLL_FALLBACK_MUTEX_H

#include <pthread.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock(mutex) (pthread_mutex_trylock(mutex) != 0)
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_mutex_destroy pthread_mutex_destroy
#define opal_thread_internal_cond_init(condition) pthread_cond_init(condition, NULL)
#define opal_thread_internal_cond_signal pthread_cond_signal
#define opal_thread_internal_cond_destroy pthread_cond_destroy
int opal_thread_internal_mutex_init(opal_thread_internal_mutex_t* mutex, bool recursive);

#endif
