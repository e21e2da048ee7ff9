# GPUCOLL_OMPI: finds Open MPI and its internal headers. Sets MPI_BINDIR, MPI_CPPFLAGS, MPI_LIBS,
# COMPONENT_CPPFLAGS, COMPONENT_CFLAGS, OMPI_COMPONENT_DIR (the stock components') and componentdir.
AC_DEFUN([GPUCOLL_OMPI], [
  AC_ARG_WITH([mpi], [AS_HELP_STRING([--with-mpi=DIR],
    [the prefix of Open MPI 4.1, 5.0 or 6.0 (default: the one whose mpicc is on PATH)])])
  AC_ARG_WITH([ompi-source], [AS_HELP_STRING([--with-ompi-source=PATH],
    [that Open MPI's source tarball or folder (default: if Open MPI lacks its internal headers, the source
     is found or downloaded); --without-ompi-source never looks for it])])
  AC_ARG_VAR([GPUCOLL_OMPI_MIRROR], [the URL of a folder with Open MPI's release tarballs])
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

  # A link such as /usr/local/mpi may lead into HPC-X, whose other parts lie beside the real prefix.
  gpucoll_ompi_home=$(dirname "$(realpath "$MPI_BINDIR")")
  AS_IF(["$MPICC" --showme:incdirs >&AS_MESSAGE_LOG_FD 2>&1], [], [AC_MSG_FAILURE(
    [$MPICC does not work. Load this Open MPI's environment first: for HPC-X, source hpcx-init.sh and run hpcx_load.])])

  AC_MSG_CHECKING([the version of Open MPI])
  gpucoll_ompi_version=$("$gpucoll_ompi_info" --version | sed -n '1s/^Open MPI v//p')
  AC_MSG_RESULT([$gpucoll_ompi_version])
  AC_SUBST([OMPI_VERSION], [$gpucoll_ompi_version])
  AS_CASE([$gpucoll_ompi_version], [4.1.*|5.0.*|6.0.*], [],
          [AC_MSG_ERROR([gpucoll needs Open MPI 4.1, 5.0 or 6.0. Give --with-mpi=DIR.])])
  AC_SUBST([OMPI_COMPONENT_DIR],
           [$("$gpucoll_ompi_info" --path pkglibdir --parsable | sed 's/^path:pkglibdir://')])

  for gpucoll_dir in $("$MPICC" --showme:incdirs); do
    test "$gpucoll_dir" = /usr/include || MPI_CPPFLAGS="$MPI_CPPFLAGS -isystem $gpucoll_dir"
    test -d "$gpucoll_dir/openmpi" && COMPONENT_CPPFLAGS="$COMPONENT_CPPFLAGS -isystem $gpucoll_dir/openmpi"
  done
  AC_SUBST([MPI_CPPFLAGS], ["$MPI_CPPFLAGS -DOMPI_SKIP_MPICXX"])
  AC_SUBST([MPI_LIBS], [$("$MPICC" --showme:link)])

  # Open MPI's inline free lists use a 16-byte compare-and-swap.
  AS_CASE([$host_cpu], [x86_64], [AC_SUBST([COMPONENT_CFLAGS], [-mcx16])])
  GPUCOLL_OMPI_HEADERS

  AS_IF([test "x$enable_user_install" = xyes], [
    test "x$prefix" = xNONE && prefix=$HOME/.local
    componentdir=$HOME/.openmpi/components
  ], [test "x$prefix" = xNONE], [componentdir=$OMPI_COMPONENT_DIR], [componentdir='${libdir}/openmpi'])
  AC_SUBST([componentdir], [${with_component_dir:-$componentdir}])
])
