# The component is never unloaded, because a datatype that carries its attribute may outlive it.
# Functions are bound lazily, so that under the wrong Open MPI it still loads and says why it declines.
component_LTLIBRARIES = mca_coll_gpucoll.la
mca_coll_gpucoll_la_CPPFLAGS = $(AM_CPPFLAGS) $(COMPONENT_CPPFLAGS) \
  -idirafter $(srcdir)/ompi/mca/coll/gpucoll/fallback
mca_coll_gpucoll_la_CFLAGS = $(AM_CFLAGS) $(COMPONENT_CFLAGS) -fvisibility=hidden
mca_coll_gpucoll_la_LDFLAGS = -module -avoid-version -R $(pkglibdir) -Wl,-z,nodelete -Wl,-z,lazy
mca_coll_gpucoll_la_LIBADD = libgpucoll-engine.la $(MPI_LIBS)
mca_coll_gpucoll_la_SOURCES = \
  %D%/coll_gpucoll.h \
  %D%/coll_gpucoll_abi.c \
  %D%/coll_gpucoll_abort.c \
  %D%/coll_gpucoll_collectives.c \
  %D%/coll_gpucoll_comm.c \
  %D%/coll_gpucoll_component.c \
  %D%/coll_gpucoll_datatype.c \
  %D%/coll_gpucoll_exchange.c \
  %D%/coll_gpucoll_files.c \
  %D%/coll_gpucoll_info.c \
  %D%/coll_gpucoll_log.c \
  %D%/coll_gpucoll_module.c \
  %D%/coll_gpucoll_params.c \
  %D%/coll_gpucoll_pml.c \
  %D%/coll_gpucoll_pvars.c \
  %D%/coll_gpucoll_request.c \
  %D%/coll_gpucoll_selection.c \
  %D%/coll_gpucoll_workarounds.c \
  %D%/compat.h \
  %D%/fallback/ompi/mpi/fortran/base/fint_2_int.h \
  %D%/fallback/opal/mca/threads/pthreads/threads_pthreads_mutex.h \
  %D%/fallback/opal/mca/threads/pthreads/threads_pthreads_threads.h \
  %D%/fallback/opal/mca/threads/pthreads/threads_pthreads_tsd.h
