/* threads_pthreads_mutex.h explains this file. */
#ifndef GPUCOLL_FALLBACK_TSD_H
#define GPUCOLL_FALLBACK_TSD_H

#include <pthread.h>

typedef pthread_key_t opal_tsd_key_t;

int opal_tsd_get(opal_tsd_key_t key, void** value);

#endif
