/* threads_pthreads_mutex.h explains this file. */
#ifndef GPUCOLL_FALLBACK_THREADS_H
#define GPUCOLL_FALLBACK_THREADS_H

#include <sched.h>

static inline void opal_thread_yield(void) { sched_yield(); }

#endif
