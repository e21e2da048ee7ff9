# GPUCOLL_OMPI: finds Open MPI and its internal headers. Sets MPI_BINDIR, MPI_CPPFLAGS, MPI_LIBS,
# COMPONENT_CPPFLAGS, COMPONENT_CFLAGS, OMPI_COMPONENT_DIR (the stock components') and componentdir.
AC_DEFUN([GPUCOLL_OMPI], [
  AC_ARG_WITH([mpi], [AS_HELP_STRING([--with-mpi=DIR],
    [the prefix of Open MPI 4.1 or 5.0 (default: the one whose mpicc is on PATH)])])
  AC_ARG_WITH([ompi-source], [AS_HELP_STRING([--with-ompi-source=PATH],
    [that Open MPI's source tarball or folder, if it was installed without its internal headers])])
  AC_ARG_WITH([component-dir], [AS_HELP_STRING([--with-component-dir=DIR],
    [where the component is installed (default: beside Open MPI's own; with --prefix, LIBDIR/openmpi)])])
  AC_ARG_ENABLE([user-install], [AS_HELP_STRING([--enable-user-install],
    [install for one user, in ~/.local and ~/.openmpi/components])])

  AS_CASE([$with_mpi], [""|yes], [gpucoll_mpi_path=$PATH], [gpucoll_mpi_path="$with_mpi/bin"])
  AC_PATH_PROGS([MPICC], [mpicc.openmpi mpicc], [], [${gpucoll_mpi_path%%:*}])
  AS_IF([test -z "$MPICC"], [AC_PATH_PROG([MPICC], [mpicc], [], [$gpucoll_mpi_path])])
  AC_SUBST([MPI_BINDIR], [$(dirname "$MPICC")])
  gpucoll_ompi_info=$MPI_BINDIR/ompi_info
  AS_IF([test -n "$MPICC" && test -x "$gpucoll_ompi_info"], [], [AC_MSG_ERROR(
    [Open MPI is missing. Install the packages libopenmpi-dev and openmpi-bin, or give --with-mpi=DIR.])])

  AC_MSG_CHECKING([the version of Open MPI])
  gpucoll_ompi_version=$("$gpucoll_ompi_info" --version | sed -n '1s/^Open MPI v//p')
  AC_MSG_RESULT([$gpucoll_ompi_version])
  AC_SUBST([OMPI_VERSION], [$gpucoll_ompi_version])
  AS_CASE([$gpucoll_ompi_version], [4.1.*|5.0.*], [],
          [AC_MSG_ERROR([gpucoll needs Open MPI 4.1 or 5.0. Give --with-mpi=DIR.])])
  AC_SUBST([OMPI_COMPONENT_DIR],
           [$("$gpucoll_ompi_info" --path pkglibdir --parsable | sed 's/^path:pkglibdir://')])

  for gpucoll_dir in $("$MPICC" --showme:incdirs); do
    test "$gpucoll_dir" = /usr/include || MPI_CPPFLAGS="$MPI_CPPFLAGS -isystem $gpucoll_dir"
    test -d "$gpucoll_dir/openmpi" && COMPONENT_CPPFLAGS="$COMPONENT_CPPFLAGS -isystem $gpucoll_dir/openmpi"
  done
  AC_SUBST([MPI_CPPFLAGS], ["$MPI_CPPFLAGS -DOMPI_SKIP_MPICXX"])
  AC_SUBST([MPI_LIBS], [$("$MPICC" --showme:link)])

  AS_IF([test -n "$with_ompi_source"], [
    AC_MSG_NOTICE([making Open MPI's internal headers from $with_ompi_source])
    COMPONENT_CPPFLAGS=$("$srcdir/scripts/ompi-headers" "$with_ompi_source" "$gpucoll_ompi_info" ompi-headers) ||
      AC_MSG_ERROR([could not make Open MPI's internal headers.])
  ], [
    COMPONENT_CPPFLAGS="$COMPONENT_CPPFLAGS $(pkg-config --cflags pmix 2>/dev/null | sed 's|-I/usr/include ||; s/-I/-isystem /g')"
  ])
  AC_SUBST([COMPONENT_CPPFLAGS], ["$COMPONENT_CPPFLAGS $MPI_CPPFLAGS"])

  AC_MSG_CHECKING([for Open MPI's internal headers])
  gpucoll_given_cppflags=$CPPFLAGS
  gpucoll_component=$srcdir/ompi/mca/coll/gpucoll
  CPPFLAGS="$CPPFLAGS $COMPONENT_CPPFLAGS -I$gpucoll_component -idirafter $gpucoll_component/fallback"
  AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include "compat.h"]])], [AC_MSG_RESULT([yes])], [
    AC_MSG_RESULT([no])
    AC_MSG_ERROR([this Open MPI lacks its internal headers. Give --with-ompi-source= the source
tarball of Open MPI $gpucoll_ompi_version, or install the package libopenmpi-dev and use that one.])])
  CPPFLAGS=$gpucoll_given_cppflags
  # Open MPI's inline free lists use a 16-byte compare-and-swap.
  AS_CASE([$host_cpu], [x86_64], [AC_SUBST([COMPONENT_CFLAGS], [-mcx16])])

  AS_IF([test "x$enable_user_install" = xyes], [
    test "x$prefix" = xNONE && prefix=$HOME/.local
    componentdir=$HOME/.openmpi/components
  ], [test "x$prefix" = xNONE], [componentdir=$OMPI_COMPONENT_DIR], [componentdir='${libdir}/openmpi'])
  AC_SUBST([componentdir], [${with_component_dir:-$componentdir}])
])
